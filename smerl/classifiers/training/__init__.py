"""Training a classifier: preprocessing, the trainer, checkpoint rules and what a run saves."""
