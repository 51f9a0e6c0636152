"""Puts the verifier to the test: every planted bug must be caught, and no valid variant."""
