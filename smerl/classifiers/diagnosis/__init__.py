"""Looking at data before training: how it has shifted, and which columns give the label away."""
