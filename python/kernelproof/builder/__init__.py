"""Finds toolchains, builds with scikit-build-core and stages the result. Needs no numpy."""
