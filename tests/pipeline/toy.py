"""A checkout with the real builder and CMakeLists.txt, whose back ends compile in a moment."""

import json
import shutil
import sys

from kernelproof.prebuilt import host
from programs import ROOT, run

CPU, SIM = f"cpu-{host.cpu()}", f"sim-{host.cpu()}"

SOURCES = {
    "cmake/cpu.cmake": """
        Python_add_library(xllm_toy MODULE csrc/bindings/toy.cpp csrc/cpu/answer.cpp)
        install(TARGETS xllm_toy DESTINATION ${KP_STAGE_DIR})
    """,
    "csrc/bindings/toy.cpp": """
        #include <Python.h>
        long answer();
        static PyObject* call(PyObject*, PyObject*) { return PyLong_FromLong(answer()); }
        static PyMethodDef ops[] = {{"answer", call, METH_NOARGS, ""}, {}};
        static PyModuleDef toy = {PyModuleDef_HEAD_INIT, "xllm_toy", "", -1, ops, 0, 0, 0, 0};
        PyMODINIT_FUNC PyInit_xllm_toy() {
          PyObject* module = PyModule_Create(&toy);
          PyModule_AddStringConstant(module, "__backend__", "cpu");
          PyModule_AddStringConstant(module, "__variant__", "toy");
          return module;
        }
    """,
    "csrc/cpu/answer.cpp": "long answer() { return 1; }",
    "cmake/sim.cmake": """
        add_library(toy_sim SHARED csrc/sim/toy.cpp)
        install(TARGETS toy_sim DESTINATION ${KP_STAGE_DIR})
    """,
    "csrc/sim/toy.cpp": "int simulated = 0;",
}

ASK = "import xllm_toy; print(xllm_toy.answer())"


class Toy:
    def __init__(self, root):
        self.root = root
        self.kernel = root / "csrc/cpu/answer.cpp"
        for name, text in SOURCES.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        for name in ("CMakeLists.txt", "cmake/manifest.cmake", "pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, root / name)
        shutil.copytree(ROOT / "python", root / "python")

    def set_answer(self, expression):
        self.kernel.write_text(f"long answer() {{ return {expression}; }}")

    def answer(self, prebuilt="prebuilt"):
        """What the staged module computes."""
        return int(run(sys.executable, "-BS", "-c", ASK, cwd=self.root / prebuilt / CPU).stdout)

    def report(self, backend):
        return json.loads((self.root / f"reports/{backend}.json").read_text())
