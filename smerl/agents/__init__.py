"""Reinforcement learning: online and offline methods, and training, evaluating and selecting their policies."""
