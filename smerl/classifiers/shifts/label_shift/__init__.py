"""Estimating and correcting for a change in the class priors."""
