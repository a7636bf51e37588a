"""The diagnostics of OceanBench 0.6, in JAX."""
