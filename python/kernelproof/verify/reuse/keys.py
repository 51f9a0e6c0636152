"""What a verdict depends on and is known before it is reached. A worker's traces hold the rest."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kernelproof.catalog import all_specs
from kernelproof.impls.base import Subject
from kernelproof.numerics.formats import DType
from kernelproof.prebuilt.manifest import sha256_of
from kernelproof.specs.case import Case
from kernelproof.verify.reuse.traces import digest
from kernelproof.verify.trial.rows import Options

Facts = dict[str, Any]

_ATOMS = (str, int, float, type, DType)  # whose repr says all


def facts_of(subject: Subject, cases: Sequence[Case], options: Options) -> Facts:
    """What makes two runs one, so that the second may resume the first."""
    ops = {*all_specs(), *(case.op for case in cases)}
    spec_files = sorted({case.spec_file for case in cases} - {""})
    return {
        "build": digest([sorted(set(map(subject.artifact_sha256, ops))), subject.fingerprint()]),
        **_settings(subject, options),
        "spec": digest([sha256_of(Path(file)) for file in spec_files]),
    }


def keys_of(subject: Subject, cases: Sequence[Case], options: Options) -> dict[str, str]:
    """By the cases' names."""
    shared = _settings(subject, options), subject.fingerprint(), sys.version
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return {
            case.name: digest([_plain(case), subject.artifact_sha256(case.op), shared])
            for case in cases
        }


def _settings(subject: Subject, options: Options) -> Facts:
    chosen = {name: value for name, value in _plain(options).items() if name != "timeout"}
    return {
        **json.loads(json.dumps(chosen, default=repr)),  # as it will be read back
        "place": "simulated" if subject.notice else "not simulated",
        "environment": subject.variables,
    }


def _plain(value: Any) -> Any:
    """With every field, and in an order that is the same in every process."""
    if value is None or isinstance(value, _ATOMS):
        return value
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)
    return value
