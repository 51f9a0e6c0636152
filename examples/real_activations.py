"""Verifies the staged builds on a real model's activations, outliers and all.

It records every call of a prefill and a decode step of llama.py, keeps those with the largest
values, and holds each build to the op's spec on them. Without a GPU, a simulator runs the build.

python examples/real_activations.py --backend cuda,hip
"""

import argparse
import inspect
import multiprocessing
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import numpy as np

from kernelproof import Spec
from kernelproof.catalog import all_specs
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

# What each op writes, and the argument whose largest value ranks its calls.
OPS = {
    "rms_norm": ({"output": Role.WRITTEN}, "input"),
    "fused_add_rms_norm": ({"input": Role.UPDATED, "residual": Role.UPDATED}, "residual"),
    "rotary_embedding": ({"query": Role.UPDATED, "key": Role.UPDATED}, "key"),
    "reshape_paged_cache": ({"key_cache": Role.UPDATED, "value_cache": Role.UPDATED}, "values"),
    "paged_attention": ({"out": Role.WRITTEN}, "q"),
    "silu_and_mul": ({"out": Role.WRITTEN}, "input"),
}


@dataclass
class Recorded(Spec):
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
    """Takes the place of `kernelproof.ops`, and keeps a copy of each call's arguments."""

    def __init__(self) -> None:
        self.calls: list[Recorded] = []
        self.phase = ""

    def __getattr__(self, op: str) -> Callable[..., Any]:
        from kernelproof import ops

        kernel = getattr(ops, op)

        def record(*args: Any) -> Any:
            arguments = dict.fromkeys(inspect.signature(kernel).parameters, OMITTED)
            for name, value in zip(list(arguments), args, strict=False):
                if hasattr(value, "numpy"):
                    array = value[:128].numpy() if name == "cos_sin_cache" else value.numpy()
                    dtype, role = BY_LIBRARY_NAME[array.dtype.name], OPS[op][0].get(name, Role.READ)
                    value = Operand(dtype, array.view(dtype.raw).copy(), role, value.stride())
                arguments[name] = OMITTED if value is None else value
            self.calls.append(Recorded(op, f"{self.phase}-call-{len(self.calls)}", arguments))
            return kernel(*args)

        return record


def largest_calls(model: str | None, count: int) -> list[Recorded]:
    """The `count` with the largest values, of each op in each phase."""
    import torch  # here, so that the processes that run the simulators do without it
    from generate import MODEL, PROMPTS, encode, folder_of
    from llama import Llama
    from transformers import AutoTokenizer

    folder, recorder, kept = folder_of(model or MODEL), Recorder(), []
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompts = [encode(tokenizer, prompt) for prompt in PROMPTS[:2]]
    steps = Llama(folder, torch.float32, recorder).generate(prompts, 2)
    for recorder.phase in ("prefill", "decode"):
        recorder.calls = []
        next(steps)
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
