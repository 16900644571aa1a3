"""The public functions. Each opens its runs, finds their kind, and hands the work to that kind."""
