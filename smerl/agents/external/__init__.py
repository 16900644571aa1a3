"""Policies that smerl did not train, such as Stable-Baselines3's, as candidates."""
