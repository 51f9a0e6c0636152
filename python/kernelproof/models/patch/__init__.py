"""`kernelproof.patch`: puts the ops into a transformers model. docs/patching.md describes it.

| File | Its job |
|---|---|
| `plan.py`, `code.py` | Which modules are replaced, as told by their code. |
| `site.py` | What every replacement has: its kernels, and the way back to transformers' code. |
| `kernels.py`, `judged.py` | Someone else's kernels, and the verdict on each call. |
| `report.py` | What `print` shows. |
| The others | The replacements. |
"""

import math
import weakref
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from transformers.integrations.moe import ExpertsInterface
from transformers.modeling_utils import AttentionInterface

from kernelproof import ops
from kernelproof.catalog import signatures
from kernelproof.errors import UsageError
from kernelproof.models.patch import attention, mlp, report
from kernelproof.models.patch.judged import KernelFailure, Referee, Refereed
from kernelproof.models.patch.kernels import Theirs, ours_on, theirs_in
from kernelproof.models.patch.plan import ENTRY, Left, Plan, Way, plan_for
from kernelproof.models.patch.site import Forward, OwnConfig, Shared, Site

_SKIPPED = "skip= names it"
_HANDLE = "kernelproof_patch"  # a patched model has its Patch by this name


class Patch:
    """What was done to a model. As a context manager, it undoes that at the end."""

    def __init__(self, title: str, referee: Referee) -> None:
        self.replaced: dict[str, Way] = {}  # each module's ops, by its name
        self.left: dict[str, str] = {}  # why each of the others is not replaced
        self._title, self._referee, self._shared = title, referee, Shared()
        self._changed: list[tuple[weakref.ref[Any], Sequence[str], Forward | None]] = []
        self.fallbacks = self._shared.fallbacks  # the calls left to transformers, by cause
        self.judged = referee.passed

    @property
    def failure(self) -> KernelFailure | None:
        return self._referee.failure

    def undo(self) -> None:
        while self._changed:
            reference, transposed, forward = self._changed[-1]
            if (module := reference()) is not None:
                for name in transposed:
                    mlp.lay_out(getattr(module, name), by_output=False)
                _restore(vars(module))
            if forward:
                forward.is_undone = True
            self._changed.pop()

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        title = self._title + ("" if self._changed else ", undone")
        return report.text(title, self.replaced, self.left, self.fallbacks, self._referee)

    def _claim(
        self, module: Any, transposed: Sequence[str] = (), forward: Forward | None = None
    ) -> dict[str, Any]:
        """Returns the module's own attributes, whose changes `undo` will then take back."""
        self._changed.append((weakref.ref(module), transposed, forward))
        own: dict[str, Any] = vars(module)
        own["__getstate__"] = partial(_unpatched_state, weakref.ref(module))
        return own

    def _install(self, name: str, module: Any, plan: Plan, used: Way) -> None:
        referee = self._referee
        is_plain = not (referee.is_checking or referee.theirs.functions)
        runs_anywhere = set(used) <= set(referee.theirs.functions)
        kernels = ops if is_plain else Refereed(referee, name)
        site = Site(name, kernels, used, runs_anywhere, self._shared)
        transposed = [each for each in plan.transposes if getattr(module, each).is_contiguous()]
        forward = Forward(module, site, plan.forward) if plan.forward else None
        own = self._claim(module, transposed, forward)
        if forward:
            own["forward"] = forward
        if plan.config:
            own["config"] = OwnConfig(module.config, site, **plan.config)
        for each in transposed:
            mlp.lay_out(getattr(module, each), by_output=True)
        self.replaced[name] = used


def _restore(state: dict[str, Any]) -> dict[str, Any]:
    state.pop("__getstate__", None)
    state.pop(_HANDLE, None)
    if isinstance(state.get("forward"), Forward):
        del state["forward"]
    if isinstance(state.get("config"), OwnConfig):
        state["config"] = state["config"].shared_config
    return state


def _unpatched_state(module: Any) -> dict[str, Any]:
    """So that a copy or a pickle is a plain transformers model."""
    kind: Any = type(module())
    return _restore(dict(kind.__getstate__(module())))


def _is_patched(module: Any) -> bool:
    return getattr(vars(module).get("__getstate__"), "func", None) is _unpatched_state


def _choose(ways: Sequence[Way], theirs: Collection[str], ours: Collection[str]) -> Way:
    """The fastest if they have the op that it starts with, else that with most of their ops."""
    possible = [way for way in ways if all(op in theirs or op in ours for op in way)]
    if not possible:
        lacking = next(op for op in ways[0] if op not in theirs and op not in ours)
        raise Left(f"there is no {lacking} for its device")
    if not possible[0] or possible[0][0] in theirs:
        return possible[0]
    return max(possible, key=lambda way: sum(op in theirs for op in way))


def _unskipped(plan: Plan, name: str, skip: Sequence[str]) -> list[Way]:
    def skips_any(children: Sequence[str]) -> bool:
        return any(_names(word, f"{name}.{child}") for word in skip for child in children)

    ways = [way for way in plan.ways[skips_any(plan.fuses) :] if set(way).isdisjoint(skip)]
    if not ways or skips_any(plan.absorbs):
        raise Left(_SKIPPED)
    return ways


def _decisions(
    model: Any, referee: Referee, ours: Collection[str], skip: Sequence[str]
) -> Iterator[tuple[str, Any, tuple[Plan, Way] | str]]:
    theirs, absorbed = referee.theirs.functions, set()
    # A projection is no op of the model's, so it is neither given to others' kernels nor judged.
    projects = "group_gemm" in ours and "group_gemm" not in skip
    projects = projects and not (theirs or referee.is_checking)
    for name, module in model.named_modules():
        if name in absorbed or isinstance(module, torch.nn.ModuleList | torch.nn.Sequential):
            continue
        try:
            if any(_names(word, name) for word in skip):
                raise Left(_SKIPPED)
            plan = plan_for(module)
            used = _choose(_unskipped(plan, name, skip), theirs, ours)
            children = plan.absorbs + plan.fuses * (used == plan.ways[0])
            if plan.projects and projects and module.weight.is_cpu:
                used = (*used, "group_gemm")
            if not used:
                raise Left("a dense projection is torch's")
        except Left as why:
            yield name or type(model).__name__, module, str(why)
        else:
            absorbed |= {f"{name}.{child}".lstrip(".") for child in children}
            yield name or type(model).__name__, module, (plan, used)


def _names(word: str, module_name: str) -> bool:
    """Whole parts of the name, so that `layers.1` is not `layers.12`."""
    return f".{word}." in f".{module_name}."


def _check(model: Any, skip: Sequence[str], slack: float) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, expected a transformers model")
    if not (isinstance(slack, int | float) and 0 < slack < math.inf):
        raise ValueError(f"slack is {slack!r}, expected a positive number")
    modules = dict(model.named_modules())
    if any(map(_is_patched, modules.values())):
        raise UsageError(
            f"this {type(model).__name__} is patched already. First call {_HANDLE}.undo() on the "
            "model or the part that was patched."
        )
    for word in skip:
        if word not in signatures() and not any(_names(word, name) for name in modules):
            raise UsageError(f"skip: {word!r} is no op, and is in no module's name")


def patch(
    model: Any,
    impl: Any = None,
    *,
    check: bool | None = None,
    slack: float = 1.0,
    skip: str | Sequence[str] = (),
) -> Patch:
    """Replaces what it can of a transformers model by the ops, in place.

    `impl` has someone else's kernels: what `--impl` takes, a module, or a mapping.
    `check`, the default with `impl`, judges each of their calls, and raises at the first that
    leaves its bound times `slack`. `skip` names ops, or modules, to leave to transformers.
    """
    skip = [skip] if isinstance(skip, str) else list(skip)
    _check(model, skip, slack)
    devices = {each.device for each in model.parameters()}
    theirs = Theirs() if impl is None else theirs_in(impl, devices)
    real = [device for device in devices if device.type != "meta"]  # the rest is offloaded
    if not real:
        raise UsageError(f"this {type(model).__name__} has no weights in memory: load them first")
    ours = set.intersection(*(set(ours_on(device)) for device in real))
    referee = Referee(theirs, impl is not None if check is None else check, slack)
    decisions = list(_decisions(model, referee, ours, skip))

    done = Patch(type(model).__name__, referee)
    done.left = {name: why for name, _, why in decisions if isinstance(why, str)}
    chosen = [(name, module, how) for name, module, how in decisions if not isinstance(how, str)]
    used = {op for _, _, (_, way) in chosen for op in way}
    if not chosen or (theirs.functions and used.isdisjoint(theirs.functions)):
        what = f"any op of {theirs.name}" if chosen else "any op"
        raise UsageError(f"no part of this model can use {what}\n{report.left_table(done.left)}")
    AttentionInterface.register(ENTRY, attention.interface)
    ExpertsInterface.register(ENTRY, mlp.experts)
    try:
        done._claim(model)[_HANDLE] = done
        for name, module, (plan, way) in chosen:
            done._install(name, module, plan, way)
    except BaseException:  # such as no memory for a transposed weight
        done.undo()
        raise
    return done
