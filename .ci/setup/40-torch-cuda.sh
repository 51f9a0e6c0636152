#!/usr/bin/env bash
# torch's CUDA build, and the libraries that tests/torch_cuda runs on the simulator. It is 6 GB.
set -euo pipefail
home=.toolchains/torch-cuda
cmp --silent requirements/torch-cuda.txt "$home/installed.txt" && exit

python3 -m venv "$home"
"$home/bin/python" -m pip install --quiet --disable-pip-version-check -r requirements/torch-cuda.txt
cp requirements/torch-cuda.txt "$home/installed.txt"
