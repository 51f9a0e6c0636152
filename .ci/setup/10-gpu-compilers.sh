#!/usr/bin/env bash
set -euo pipefail
.venv/bin/python -m nox -s toolchain
