"""A replaced module's link to its kernels, and the way back to transformers' code for one call."""

import warnings
import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.modules import module as every_module

_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_PLAIN = (Tensor, torch.nn.Parameter)
_Derived = TypeVar("_Derived")


class Declined(Exception):
    """transformers' code must serve this call. It is raised before a cache has changed."""


@dataclass
class Shared:
    """What the modules of one patched model have in common."""

    fallbacks: Counter[str] = field(default_factory=Counter)
    derived: dict[int, tuple[Any, Any, set[str]]] = field(default_factory=dict)


@dataclass
class Site:
    name: str
    ops: Any  # has the kernels as attributes
    used: tuple[str, ...]  # the ops that were chosen for it
    runs_anywhere: bool  # none of them is ours, so a device that we lack is no obstacle
    shared: Shared

    def admit(self, x: Tensor, *alike: Tensor) -> None:
        """Declines what the kernels would not compute as torch does."""
        if torch.is_grad_enabled():
            raise Declined("gradients are on, and the ops have none: use torch.no_grad()")
        if torch._C._is_any_autocast_enabled():
            raise Declined("autocast is on")
        if not (x.is_cpu or x.is_cuda or self.runs_anywhere):
            raise Declined(f"there are no kernels for the device {x.device.type}")
        if x.dtype not in _FLOATS:
            raise Declined(f"there are no kernels for {x.dtype}")
        for each in (x, *alike):
            if type(each) not in _PLAIN:
                raise Declined(f"a tensor is a {type(each).__name__}")
            if each.dtype != x.dtype:
                raise Declined(f"a layer mixes {x.dtype} with {each.dtype}")

    def note(self, why: Declined) -> None:
        self.shared.fallbacks[str(why)] += 1
        if self.shared.fallbacks[str(why)] == 1:
            warnings.warn(f"kernelproof leaves {self.name} to transformers: {why}", stacklevel=2)

    def once_a_step(self, source: Tensor, derive: Callable[[], _Derived]) -> _Derived:
        """For a tensor that every layer gets. A caller may refill it for another step, so a layer
        that has seen it before reads it anew."""
        derived, key = self.shared.derived, id(source)
        entry = derived.get(key)
        if entry is None:
            forget = weakref.ref(source, lambda _: derived.pop(key, None))
            entry = derived[key] = forget, derive(), set()
        elif self.name in entry[2]:
            entry = derived[key] = entry[0], derive(), entry[2]
        entry[2].add(self.name)
        value: _Derived = entry[1]
        return value


def is_traced() -> bool:
    """A compiler gets transformers' code, as ours reads masks on the host."""
    return bool(torch.compiler.is_compiling() or torch.jit.is_tracing())


class Forward:
    """Takes the place of one module's `forward`."""

    def __init__(self, module: Any, site: Site, replacement: Callable[..., Any]) -> None:
        self.module = weakref.ref(module)  # so that `del model` frees the weights at once
        self.site, self.replacement = site, replacement
        self.is_undone = False  # someone who has wrapped it may still call it

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module: Any = self.module()
        if not (is_traced() or self.is_undone):
            try:
                if "past_key_values" in kwargs:
                    raise Declined("a layer got its cache as past_key_values")
                return self.replacement(self.site, module, *args, **kwargs)
            except Declined as why:
                self.site.note(why)
        return type(module).forward(module, *args, **kwargs)


class OwnConfig:
    """One module's view of its config, which names our entry in one of transformers' interfaces.

    Other models may share the config itself, so that is never changed.
    """

    def __init__(self, config: Any, site: Site, **overridden: Any) -> None:
        vars(self).update(overridden, shared_config=config, site=site)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.shared_config, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.shared_config, name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.shared_config.__reduce_ex__(protocol)


def is_unobserved(module: Any) -> bool:
    """Whether a parent may do its work without calling it."""
    forward = vars(module).get("forward")
    return (forward is None or type(forward) is Forward) and not (
        module._forward_hooks
        or module._forward_pre_hooks
        or every_module._global_forward_hooks
        or every_module._global_forward_pre_hooks
    )


def with_dense_rows(x: Tensor) -> Tensor:
    return x if x.stride(-1) == 1 else x.contiguous()
