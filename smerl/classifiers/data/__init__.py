"""Reading the user's data, splitting it, and turning it into batches of tensors."""
