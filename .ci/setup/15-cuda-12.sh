#!/usr/bin/env bash
# The older of the two CUDA releases that the kernels build with. Its wheels have no nvcc.
set -euo pipefail
[[ -x .toolchains/cuda12/bin/nvcc ]] && exit

packages=(nvcc-impl nvcc-tools nvvm-impl nvvm-tools crt-tools)
packages+=({nvcc-dev,crt-dev,cudart,cudart-dev,cudart-static,cccl}_linux-64)
packages=("${packages[@]/#/cuda-}")
micromamba create --quiet --yes --prefix "$PWD/.toolchains/cuda12" --no-deps \
  --override-channels --channel conda-forge "${packages[@]/%/=12.4}"
