"""Changes to the training batches, which combine with any method."""
