"""What a test does when the host lacks something."""

import os

import pytest


def need(present, what):
    """Skips without it. CI installs every toolchain, so there a missing one is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return present
