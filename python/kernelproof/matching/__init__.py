"""Holds any kernel to a reference that is written in torch."""
