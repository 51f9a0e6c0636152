"""Whole models: what parts one has, the cases that verify them, and patching our ops into it."""
