"""From files and stores to packed arrays. Nothing here imports JAX."""
