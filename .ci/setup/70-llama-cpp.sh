#!/usr/bin/env bash
# llama.cpp's CPU kernels, which the benchmark has as a peer.
set -euo pipefail
[[ -d .toolchains/llama.cpp ]] ||
  micromamba create --yes --quiet --prefix "$PWD/.toolchains/llama.cpp" --channel conda-forge \
    --no-deps 'llama.cpp=*=cpu*' libgomp libstdcxx libgcc
