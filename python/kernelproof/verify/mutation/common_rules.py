"""The checks in common use, to show what they would have let through. They see only values."""

from collections.abc import Sequence

import numpy as np

from kernelproof.impls.base import Impl
from kernelproof.numerics.expected import Exact
from kernelproof.numerics.formats import Array
from kernelproof.specs.case import SETTINGS, Case
from kernelproof.specs.spec import Arguments, Spec
from kernelproof.verify.trial.rig import FINITE_POISON, Rig, fetched


def _is_allclose(got: Array, value: Array) -> bool:
    return bool(np.allclose(got, value, rtol=1e-2, atol=1e-2))


def _is_parallel(got: Array, value: Array) -> bool:
    got, value = (x[np.isfinite(value)].astype(np.float64) for x in (got, value))
    return bool(got @ value >= 0.999 * np.linalg.norm(got) * np.linalg.norm(value) > 0)


RULES = {"allclose": _is_allclose, "cosine": _is_parallel}


def failed_by(spec: Spec, cases: Sequence[Case], impl: Impl, seed: int) -> dict[str, bool]:
    """Each rule gets our own plain case in each dtype."""
    plain = [case for case in cases if SETTINGS in case.tags and not case.setting] or cases[:3]
    with np.errstate(all="ignore"):
        calls = [_outputs(spec, case, spec.arguments(case, seed), impl) for case in plain]
        return {
            name: not all(call and all(rule(*pair) for pair in call) for call in calls)
            for name, rule in RULES.items()
        }


def _outputs(spec: Spec, case: Case, arguments: Arguments, impl: Impl) -> list[tuple[Array, Array]]:
    """Each output beside its reference. None at all if the call raised or gave another shape."""
    with Rig(impl.device, arguments) as rig:
        attempt = rig.attempt(impl.functions[spec.op], FINITE_POISON)
        if attempt.error:
            return []
        try:
            results = attempt.outputs | fetched(spec.returns, attempt.returned, impl.device.fetch)
        except TypeError:
            return []
    pairs = [
        (results[name].values, due.dtype.decode(due.bits) if isinstance(due, Exact) else due.value)
        for name, due in spec.expect(case, arguments, results).items()
    ]
    return pairs if all(got.shape == value.shape for got, value in pairs) else []
