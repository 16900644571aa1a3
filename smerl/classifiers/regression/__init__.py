"""Regression: predicting numbers, with their spread and risk."""
