#!/usr/bin/env bash
# The HTML report is tested in a real browser.
set -euo pipefail
bash .ci/apt-install chromium fonts-dejavu-core
