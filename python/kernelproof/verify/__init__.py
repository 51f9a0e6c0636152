"""Gives each case of a plan its row. A worker starts in this package, so nothing is imported."""
