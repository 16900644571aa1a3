"""Methods for rare classes."""
