"""Methods that learn from unlabelled target data."""
