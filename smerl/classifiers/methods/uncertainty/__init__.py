"""Methods that learn when to be unsure."""
