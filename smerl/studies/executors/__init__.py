"""Where a study's jobs run: in local processes, or on a Ray cluster."""
