#!/usr/bin/env bash
# Huawei's own acl.h, which its licence keeps out of this repository, from the torch-npu wheel.
set -euo pipefail
headers=.toolchains/acl-headers
[[ -d $headers ]] && exit

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python=${VENV:-.venv}/bin/python
"$python" -m pip download --quiet --disable-pip-version-check --no-deps --dest "$scratch" \
  torch-npu==2.14.0
"$python" -m zipfile --extract "$scratch"/*.whl "$scratch"
mkdir -p .toolchains
mv "$scratch/torch_npu/include/third_party/acl/inc" "$headers"
