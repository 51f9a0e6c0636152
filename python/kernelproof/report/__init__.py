"""Rows, for people and for programs. Nothing here knows more than a row holds."""
