"""Supervised learning: data, methods, and training, evaluating and selecting classifiers and regressors."""
