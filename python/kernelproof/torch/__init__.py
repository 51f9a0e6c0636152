"""The ops as torch operators."""
