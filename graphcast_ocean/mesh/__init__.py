"""Triangle meshes on the sphere."""
