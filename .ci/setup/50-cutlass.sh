#!/usr/bin/env bash
# The headers of NVIDIA's CUTLASS, whose kernels for an H100 referee the simulator.
set -euo pipefail
home=.toolchains/cutlass
[[ -d $home/cutlass_library/source/include ]] && exit

.venv/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --target "$home" \
  nvidia-cutlass==4.2.0.0
