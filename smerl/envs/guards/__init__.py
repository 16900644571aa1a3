"""Wrappers that make any Gymnasium environment safe to train and score on."""
