"""Runs cases in worker processes, on this host or on a Ray cluster."""
