"""Edges between a grid and a mesh, laid out for gathers."""
