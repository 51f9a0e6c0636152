"""Peers can load, do only what their users have them do, and are judged on what they return."""

import os
import sys
from dataclasses import replace

import pytest

from gpu import mock_driver
from gpu.simulated import cuda_target
from kernelproof.bench.contest import Contest
from kernelproof.bench.host import HostTimer
from kernelproof.bench.results import Report
from kernelproof.catalog import all_workloads
from kernelproof.impls.cpu import CpuModules
from kernelproof.numerics.formats import BF16
from kernelproof.prebuilt.find import find_target
from kernelproof.sim import preload
from kernelproof.specs import peers
from portability.hosts import installed_by_ci
from programs import run

WORKLOADS = {w.case.name: w for w in all_workloads([BF16], 0.001) if "torch" in w.peers}


class TorchTimer(HostTimer):
    """Leaves this process's allocator and threads alone, and times nothing."""

    def __init__(self, impl):
        self.device, self.cache_bytes, self.thread_counts = impl.device, 1, [1]
        self._torch = pytest.importorskip("torch")
        self.operators = []

    use_threads = yardstick = metronome = staticmethod(lambda *args: None)

    def stopwatch(self, calls, is_peer):
        from torch.utils._python_dispatch import TorchDispatchMode

        class Noting(TorchDispatchMode):
            def __torch_dispatch__(_, function, types, args, kwargs=None):
                self.operators.append(function.__name__)
                return function(*args, **kwargs or {})

        if is_peer:
            with Noting():
                calls[0]()
        return lambda first, count: 1.0


def torch_in(workload):
    """Its entry, and the operators of the call that is timed."""
    impl = CpuModules(find_target("cpu")).open(0)
    timer = TorchTimer(impl)
    (result,) = Contest(workload, timer, {"kernelproof": impl}, ["torch"]).time(0)
    return result.entries["torch"], timer.operators


@pytest.mark.parametrize("name", [name for name in WORKLOADS if "decode" in name])
def test_torch_copies_no_result_into_our_outputs(name):
    entry, operators = torch_in(WORKLOADS[name])
    assert (entry.status, entry.detail) == ("GREEN", "")
    assert operators and "copy_.default" not in operators


def test_what_a_peer_returns_is_judged():
    def forgets_to_normalise(x, residual, weight, eps):
        return x + residual, x + residual

    peer = peers.anew(peers.eager(forgets_to_normalise), "input", "residual")
    entry, _ = torch_in(replace(WORKLOADS["fused_add_rms_norm/decode/bf16"], peers={"torch": peer}))
    assert entry.status == "DRIFT" and entry.detail.startswith("input[")


def test_llama_cpp_computes_the_same_attention(tmp_path):
    libraries = installed_by_ci("llama.cpp") / "lib"
    run(
        *(sys.executable, "-m", "kernelproof", "bench", "--only", "prefill-causal/fp16"),
        *("--scale", 1 / 32, "--peers", "llama.cpp", "--threads", 1, "--json", tmp_path / "b.json"),
        LD_LIBRARY_PATH=libraries,
    )
    (result,) = Report.read(tmp_path / "b.json").results
    assert result.entries["llama.cpp"].status == "GREEN", result.entries["llama.cpp"].detail
    assert result.over("llama.cpp") and result.limit_rate


def test_on_a_gpu_torch_is_loaded_before_our_modules_bring_their_runtime(tmp_path):
    (tmp_path / "torch.py").write_text(
        "open('seen', 'x').write(open('/proc/self/maps').read())\nraise OSError('it is broken')"
    )
    done = mock_driver.kernelproof(
        *("bench", "--backend", "cuda", "--prebuilt", cuda_target().path, "--on", "hardware"),
        *("--only", "rms_norm/decode/bf16"),
        cwd=tmp_path,
        LD_LIBRARY_PATH=mock_driver.install(tmp_path),
        PYTHONPATH=f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}",
        **{"MOCK_DEVICES": 1, "MOCK_ARCH": 90, **preload.environment(preload.CUDA_RUNTIMES)},
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "xllm_" not in (tmp_path / "seen").read_text()
