"""Keeps compiled steps on disk, so that a second run starts sooner."""

import jax

from graphcast_ocean.files import cache_folder


def use_compilation_cache() -> None:
    """Unless the caller has configured JAX's cache already."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
