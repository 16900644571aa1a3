"""Studies: reading a study file, planning its jobs, scheduling them, and running them locally or on Ray."""
