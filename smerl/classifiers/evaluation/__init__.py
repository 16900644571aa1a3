"""Scoring classifiers, selecting among them and predicting with them."""
