"""Verifies the staged builds on a real model's activations, outliers and all.

It records every call of a prefill and a decode step of a patched Llama, keeps those with the
largest values, and holds each build to the op's spec on them. Without a GPU, a simulator runs it.

python examples/real_activations.py --backend cuda,hip
"""

import argparse
import multiprocessing
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import kernelproof
from kernelproof.catalog import all_specs, signatures
from kernelproof.errors import KernelproofError
from kernelproof.impls.base import Subject
from kernelproof.impls.choice import Choice
from kernelproof.impls.staged import subjects_of
from kernelproof.numerics.expected import Expected
from kernelproof.numerics.formats import BY_LIBRARY_NAME, FLOATS, DType
from kernelproof.prebuilt.find import find_targets
from kernelproof.specs.case import Case
from kernelproof.specs.operand import OMITTED, Operand, Role
from kernelproof.specs.spec import Arguments, Results
from kernelproof.verify.trial import run_trial

BLOCK_SIZE = 32
# What each op writes, and the argument whose largest value ranks its calls.
OPS = {
    "rms_norm": ({"output": Role.WRITTEN}, "input"),
    "fused_add_rms_norm": ({"input": Role.UPDATED, "residual": Role.UPDATED}, "residual"),
    "rotary_embedding": ({"query": Role.UPDATED, "key": Role.UPDATED}, "key"),
    "reshape_paged_cache": ({"key_cache": Role.UPDATED, "value_cache": Role.UPDATED}, "values"),
    "attention": ({"out": Role.WRITTEN}, "q"),
    "paged_attention": ({"out": Role.WRITTEN}, "q"),
    "silu_and_mul": ({"out": Role.WRITTEN}, "input"),
}


@dataclass
class Recorded(kernelproof.Spec):
    """An op's spec, with one recorded call for its inputs."""

    op: str
    label: str
    recorded: Arguments

    @property
    def ranked(self) -> Operand:
        return self.recorded[OPS[self.op][1]]

    @property
    def peak(self) -> float:
        return float(np.abs(self.ranked.values).max())

    def cases(self) -> Iterator[Case]:
        return (self.case(self.label, dtype, self.ranked.shape) for dtype in FLOATS)

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        return {name: _as(case.dtype, value) for name, value in self.recorded.items()}

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        return all_specs()[self.op].expect(case, arguments, results)


def _as(dtype: DType, value: Any) -> Any:
    if not (isinstance(value, Operand) and value.dtype.is_float):
        return value
    return replace(value, dtype=dtype, bits=dtype.encode(value.values))


class Recorder:
    """Its `kernels` are ours, and keep a copy of each call's arguments.

    An engine would fuse the residual into the norm and page its cache, which transformers does
    not. So the same values are also kept in the form of those calls.
    """

    def __init__(self) -> None:
        self.calls: list[Recorded] = []
        self.phase, self.residual = "", None
        called = ("rms_norm", "rotary_embedding", "attention", "silu_and_mul")
        self.kernels = {op: partial(self._call, op) for op in called}

    def _call(self, op: str, *args: Any, **kwargs: Any) -> None:
        from kernelproof import ops

        self._keep(op, *args, **kwargs)
        if op == "rms_norm":
            self._keep_fused(*args[1:])
        elif op == "attention":
            self._keep_paged(*args[:4])
        getattr(ops, op)(*args, **kwargs)

    def _keep(self, op: str, *args: Any, **kwargs: Any) -> None:
        names = [name for name in signatures()[op].__annotations__ if name != "return"]
        arguments = dict.fromkeys(names, OMITTED)
        for name, value in [*zip(names, args, strict=False), *kwargs.items()]:
            if hasattr(value, "numpy"):
                array = value.detach().numpy()
                dtype, role = BY_LIBRARY_NAME[array.dtype.name], OPS[op][0].get(name, Role.READ)
                value = Operand(dtype, array.view(dtype.raw).copy(), role, value.stride())
            arguments[name] = value
        self.calls.append(Recorded(op, f"{self.phase}-call-{len(self.calls)}", arguments))

    def _keep_fused(self, total: Any, *weight_and_eps: Any) -> None:
        if self.residual is not None and self.residual.shape == total.shape:
            self._keep("fused_add_rms_norm", total - self.residual, self.residual, *weight_and_eps)
        self.residual = total

    def _keep_paged(self, out: Any, q: Any, k: Any, v: Any) -> None:
        """The first sequence, with its blocks in the opposite order."""
        import torch

        places, blocks = torch.arange(k.shape[1]), -(-k.shape[1] // BLOCK_SIZE)
        table = torch.arange(blocks, dtype=torch.int32).flip(0)
        slots = table[places // BLOCK_SIZE] * BLOCK_SIZE + places % BLOCK_SIZE
        caches = [it.new_zeros(blocks, BLOCK_SIZE, *it.shape[2:]) for it in (k, v)]
        self._keep("reshape_paged_cache", slots, k[0], v[0], *caches)
        for cache, tokens in zip(caches, (k[0], v[0]), strict=True):
            cache.flatten(0, 1)[slots] = tokens
        lengths, starts = table.new_tensor([k.shape[1]]), table.new_tensor([0, q.shape[1]])
        self._keep("paged_attention", out[0], q[0], *caches, table[None], lengths, starts)


def largest_calls(model: str | None, count: int) -> list[Recorded]:
    """The `count` with the largest values, of each op in each phase."""
    import torch  # here, so that the processes that run the simulators do without it
    from generate import MODEL, PROMPTS, encode, folder_of
    from side_by_side import steps
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder, recorder, kept = folder_of(model or MODEL), Recorder(), []
    prompt = encode(AutoTokenizer.from_pretrained(folder), PROMPTS[1:2]).input_ids[0].tolist()
    llama = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    kernelproof.patch(llama, recorder.kernels, check=False)
    logits = steps(llama, prompt)
    for recorder.phase in ("prefill", "decode"):
        recorder.calls = []
        next(logits)
        for op in OPS:
            calls = [call for call in recorder.calls if call.op == op]
            kept += sorted(calls, key=lambda call: -call.peak)[:count]
    return kept


def _verdicts(subject: Subject, calls: Sequence[Recorded]) -> list[tuple[str, str]]:
    impl, verdicts = subject.open(subject.devices[0]), []
    for call in calls:
        for case in call.cases():
            verdict = run_trial(call, case, impl)
            share = max((judgement.share for judgement in verdict.judgements), default=0)
            said = f"{case.name:46} peak {call.peak:7.1f}  error/bound {share:.2f} {verdict.detail}"
            verdicts.append((verdict.status.value, f"{subject.name} ({impl.ran_on}) {said}"))
    return verdicts


def verify(backend: str, calls: Sequence[Recorded]) -> Iterator[tuple[str, str]]:
    """Each case's status, and a line about it."""
    targets = [target.check() for target in find_targets(backend)]
    for subject in subjects_of(targets, Choice()):
        # A new process, as a simulator is preloaded.
        with (
            mock.patch.dict(os.environ, subject.environment),
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            verdicts = process.submit(_verdicts, subject, calls).result()
        yield from verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--backend", default="cuda,hip", metavar="A,B")
    parser.add_argument("--model", help="a Hugging Face name, or a folder (default: SmolLM2)")
    parser.add_argument("--calls", type=int, default=3, help="of each op in each phase")
    args = parser.parse_args()
    statuses = []
    try:
        calls = largest_calls(args.model, args.calls)
        for backend in args.backend.split(","):
            for status, line in verify(backend, calls):
                statuses.append(status)
                print(status, line)
    except KernelproofError as error:
        parser.exit(error.exit_status, f"{error}\n")
    print(f"{statuses.count('GREEN')} of {len(statuses)} are GREEN.")
    return 0 if set(statuses) == {"GREEN"} else 1


if __name__ == "__main__":
    raise SystemExit(main())
