"""Scores of forecasts and of baselines."""
