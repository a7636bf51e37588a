"""The forecaster that wraps a network, and the run folder that holds it."""
