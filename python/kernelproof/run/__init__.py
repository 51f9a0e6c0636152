"""Many cases: choose them, and run them in worker processes."""
