"""Staged targets: their manifests, and finding, checking and loading one. Needs no numpy."""
