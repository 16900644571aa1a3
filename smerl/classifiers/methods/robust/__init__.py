"""Methods for the worst group or the worst nearby distribution."""
