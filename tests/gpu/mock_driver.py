"""A libcuda.so.1 that answers only what the survey asks, as its environment tells it to."""

import os
import subprocess
import sys

SOURCE = r"""
#include <cstdio>
#include <cstdlib>
static int number(const char* name) { return getenv(name) ? atoi(getenv(name)) : 0; }
extern "C" {
int cuInit(unsigned) { return number("MOCK_CRASH") ? (abort(), 0) : number("MOCK_STATUS"); }
int cuDeviceGetCount(int* count) { return *count = number("MOCK_DEVICES"), 0; }
int cuDeviceGet(int* device, int index) { return *device = index, 0; }
int cuDriverGetVersion(int* version) { return *version = number("MOCK_DRIVER"), 0; }
int cuDeviceGetName(char* name, int size, int) {
  return snprintf(name, size, "%s", getenv("MOCK_NAME") ? getenv("MOCK_NAME") : "Mock GPU"), 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int) {
  return *value = attribute == 75 ? number("MOCK_ARCH") / 10 : number("MOCK_ARCH") % 10, 0;
}
}
"""


def install(folder):
    command = ["c++", "-shared", "-fPIC", "-x", "c++", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return folder


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def kernelproof(*arguments, cwd, **variables):
    environment = (
        os.environ | {"KERNELPROOF_ON": "auto"} | {k: str(v) for k, v in variables.items()}
    )
    command = [sys.executable, "-m", "kernelproof", *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )
