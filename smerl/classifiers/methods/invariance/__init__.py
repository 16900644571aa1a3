"""Methods that look for what the training domains have in common."""
