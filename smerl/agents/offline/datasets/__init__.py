"""Reading, checking and collecting data sets of logged episodes."""
