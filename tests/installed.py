"""A clean environment outside the checkout."""

import json
import sys

from programs import run

COMPUTE = """
import numpy as np, kernelproof.ops as ops, dsv4, radiance_tp3pad, sys
assert ops.__file__.startswith(sys.prefix), ops.__file__
x, out = np.array([[3, 4]], np.float32), np.empty((1, 2), np.float32)
ops.rms_norm(out, x, np.array([1, 2], np.float32), eps=12.5)
np.testing.assert_allclose(out, [[0.6, 1.6]], rtol=1e-6)
"""


class Environment:
    def __init__(self, python, folder):
        self.folder = folder
        run(python, "-m", "venv", "--without-pip", folder / "venv")
        self.python = folder / "venv/bin/python"

    def run(self, program, *arguments, **options):
        unset = dict.fromkeys(["PYTHONPATH", "KERNELPROOF_PREBUILT", "PYTHONDONTWRITEBYTECODE"])
        return run(program, *arguments, cwd=self.folder, **unset, **options)

    def install(self, *requirements, **variables):
        pip = (sys.executable, "-m", "pip", "--python", self.python)
        self.run(*pip, "install", "--no-compile", *requirements, **variables)

    def kernelproof(self, *arguments, **options):
        return self.run(self.python.with_name("kernelproof"), *arguments, **options)

    def verify(self, backend, *flags):
        """The report's rows, all GREEN."""
        self.kernelproof("verify", "--backend", backend, *flags)
        rows = json.loads((self.folder / f"reports/{backend}.json").read_text())
        assert {row["status"] for row in rows} == {"GREEN"}
        return rows

    def check_that_ops_computes(self):
        self.run(self.python, "-c", COMPUTE)
