"""A kernel's file, loaded and called under watch."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from kernelproof.errors import KernelproofError
from kernelproof.matching.files.fallbacks import LastingFallbackError, no_fallback
from kernelproof.matching.files.patches import torch_unchanged
from kernelproof.matching.files.source import described
from kernelproof.matching.files.spec import FileSpec, Params
from kernelproof.matching.files.threads import finished
from kernelproof.matching.files.timing import milliseconds
from kernelproof.row import Extra, NoAnswerError, Status
from kernelproof.specs.case import Case

_TIMED_INPUTS = 2


class Judged:
    def __init__(self, spec: FileSpec, path: Path, scratch: Path) -> None:
        """Sets the spec's device. NoAnswerError gives the verdict on a file that cannot serve."""
        self._spec, self._homes, self._threads = spec, (path.parent, scratch), threading.enumerate()
        self._last: tuple[Params, Any] | None = None
        self._fell_back = ""
        try:
            with torch_unchanged(self._homes), no_fallback(self._homes):
                self._loaded = spec.load(path, scratch)
        except (KernelproofError, NoAnswerError):
            raise
        except (Exception, SystemExit) as error:
            detail = f"it could not be loaded: {described(error)}"
            raise NoAnswerError(Status.BUILD_FAIL, detail) from error
        spec.device = spec.usual_device() if self._loaded.device is None else self._loaded.device

    def _kernel(self, params: Params) -> Any:
        """It lasts from call to call, and so does whatever it has cached."""
        if self._last is None or self._last[0] != params:
            self._last = params, self._loaded.build(params)
        return self._last[1]

    def function(self, traced: Any, *tensors: Any) -> Any:
        try:
            with torch_unchanged(self._homes), no_fallback(self._homes, self._loaded.borrowed):
                kernel = finished(self._kernel(traced.call.params), self._threads)
                results = traced.run(kernel, tensors)
        except LastingFallbackError as error:
            self._fell_back = str(error)
            raise
        if self._fell_back:
            raise NoAnswerError(Status.LAUNCH_FAIL, f"in an earlier case, {self._fell_back}")
        return results

    def timed(self, case: Case) -> Extra:
        spec, rng = self._spec, np.random.default_rng(0)
        calls = [spec.call(case, rng) for _ in range(_TIMED_INPUTS)]
        return {
            "latency_ms": milliseconds(self._kernel(case.params), calls, spec.device),
            "reference_latency_ms": milliseconds(calls[0].reference, calls, spec.device),
        }
