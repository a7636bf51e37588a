"""The sphere, grids on it, and the built-in relief."""
