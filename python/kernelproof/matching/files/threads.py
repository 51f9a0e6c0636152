"""Catches a kernel that returns while a thread of its own is still at work."""

import threading
import time
from collections.abc import Callable, Collection
from typing import Any

from kernelproof.matching.files.sizing import tensors_in
from kernelproof.row import NoAnswerError, Status
from kernelproof.torch.tensors import have_same_bits

# How long a thread may take to show itself. One that is older than the call is usually idle.
_SECONDS_IF_NEW, _SECONDS_IF_OLD = 1.0, 0.05


def finished(kernel: Callable[..., Any], ours: Collection[threading.Thread]) -> Callable[..., Any]:
    """`ours` are the threads that ran before the kernel's file did."""

    def call(*args: Any, **kwargs: Any) -> Any:
        before = threading.enumerate()
        returned = kernel(*args, **kwargs)
        if running := [thread for thread in threading.enumerate() if thread not in ours]:
            tensors = tensors_in((returned, args, kwargs))
            seen = [tensor.detach().clone() for tensor in tensors]
            deadline = time.monotonic() + _SECONDS_IF_NEW
            time.sleep(_SECONDS_IF_OLD)
            while time.monotonic() < deadline and set(threading.enumerate()) - set(before):
                time.sleep(_SECONDS_IF_OLD)
            if not all(map(have_same_bits, seen, tensors)):
                detail = f"its results changed after it had returned, as {running[-1].name} ran on"
                raise NoAnswerError(Status.FAULT, detail)
        return returned

    vars(call)["__self__"] = getattr(kernel, "__self__", kernel)  # where its parameters are sought
    return call
