"""What a shift of a control task is, and the built-in ones."""
