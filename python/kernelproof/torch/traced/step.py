"""What a rule gets beside its operands, and the tables that hold the rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from kernelproof.numerics.estimate import Estimate, applied, as_fp32, merged
from kernelproof.numerics.formats import FP32, Array, DType, coarser
from kernelproof.numerics.roundings import rounded
from kernelproof.numerics.rules import stepping
from kernelproof.torch.traced.shadows import NARROW, tensor_of

Function = TypeVar("Function", bound=Callable[..., Any])

_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class Manner:
    """What a kernel is allowed, and which of the right kernels this run stands for."""

    tf32: bool = False
    accumulator: DType = FP32
    keeps_roundings: bool = False
    fuses_roundings: bool = False  # so that only fp32's errors are left
    rounds_every_step: bool = False  # to the inputs' type, which no kernel may: it names a cause
    rounds_operands: bool = False  # of matrix products, as far as it may
    hints: Sequence[Array] = ()  # a kernel's integer outputs, to be followed where they are right
    # From 1 on, close calls fall at random. An even one is the opposite of the one before.
    nudge: int = 0
    decides_steps: bool = False  # comparisons and quantisation too, whose errors cover both sides
    may_sort: bool = False  # a sum may take its terms of one sign first
    # What the run met.
    coarsest: DType = FP32  # of the types that it may round to
    longest_sum: int = 0
    longest_product: int = 0
    # The ops that had a choice.
    selections: set[str] = field(default_factory=set)
    steps: set[str] = field(default_factory=set)
    chooses_across_rows: bool = False
    chosen: list[Array] = field(default_factory=list)  # the indices for which hints are heeded

    def rounded(self, x: Estimate, dtype: DType, is_kept: bool = False) -> Estimate:
        result = x if self.fuses_roundings else rounded(x, dtype, is_kept)
        if not result.is_exact:
            self.coarsest = coarser(self.coarsest, dtype)
        return result

    def chances(self, numbers: Array) -> Array:
        """From -1 to 1, and equal for equal numbers."""
        with np.errstate(over="ignore"):
            bits = np.array(numbers, np.float64).view(np.uint64) + np.uint64((self.nudge + 1) // 2)
            for _ in range(2):
                bits = (bits ^ bits >> np.uint64(31)) * _SCRAMBLE
        return np.asarray(bits.astype(np.int64) / 2.0**63 * (-1) ** self.nudge)

    def nudged(self, x: Estimate) -> Array:
        if x.is_exact or not self.nudge:
            return x.value
        chances = self.chances(x.value)
        is_full = self.decides_steps or (self.nudge - 1) // 2 % 4 == 2  # else, to order several
        return np.asarray(x.value + x.error * (np.sign(chances) if is_full else chances))


@dataclass
class Step:
    op: Any
    arguments: dict[str, Any]  # by their names in its schema
    dtypes: list[Any]  # of its results
    manner: Manner
    input_type: DType = FP32

    @property
    def name(self) -> str:
        return str(self.op.overloadpacket.__name__)

    def run(self, /, **arrays: Any) -> Any:
        """The op itself, with these arrays for some of its arguments."""
        arguments = self.arguments | arrays

        def native(given: Any) -> Any:
            if isinstance(given, list | tuple):
                return [native(each) for each in given]
            given = given.value if isinstance(given, Estimate) else given
            return tensor_of(given) if isinstance(given, np.ndarray | np.generic) else given

        keywords = {each.name for each in self.op._schema.arguments if each.kwarg_only}
        result = self.op(
            *(native(each) for name, each in arguments.items() if name not in keywords),
            **{name: native(each) for name, each in arguments.items() if name in keywords},
        )
        if isinstance(result, list | tuple):
            return [each if each is None else each.numpy() for each in result]
        return result.numpy() if isinstance(result, torch.Tensor) else result

    def scattering(
        self, x: Estimate, source: Estimate, **fixed: Any
    ) -> tuple[Estimate, Callable[[Array], Array]]:
        """A scatter's target and source as one flat array, and the op as a function of that."""
        [name] = self.arguments.keys() & {"source", "src", "values"}

        def scatter(both: Array) -> Array:
            first, second = np.split(both, [x.value.size])
            arrays = {
                "self": first.reshape(x.value.shape),
                name: second.reshape(source.value.shape),
            }
            return np.asarray(self.run(**arrays, **fixed))

        return merged(
            lambda *own: np.concatenate([f.reshape(-1) for f in own]), [x, source]
        ), scatter

    def stepped(self, function: Callable[[Array], Array], x: Estimate) -> Estimate:
        """For a function that rises in steps. Near one, either side is right."""
        x = as_fp32(x)
        with np.errstate(all="ignore"):
            if not x.is_exact:
                self.manner.steps.add(self.name)
            if x.is_exact or self.manner.decides_steps:
                value = function(self.manner.nudged(x))
                return Estimate(np.asarray(value), is_constant=x.is_constant)
        result = applied(stepping(function), x)
        return replace(result, common=None).within(result.error, 0.5) if x.value.size else result

    def cast(self, x: Estimate, dtype: Any) -> Estimate:
        if dtype.is_floating_point and dtype.itemsize > 1:
            wide = self.input_type if self.manner.rounds_every_step else FP32
            manner = self.manner
            return manner.rounded(as_fp32(x), NARROW.get(dtype, wide), manner.keeps_roundings)
        if dtype.is_floating_point:
            return self.stepped(lambda v: tensor_of(v).float().to(dtype).double().numpy(), x)
        if x.value.dtype == np.float64:
            if not x.is_exact and (x.value == np.rint(x.value)).all():  # as in round(x) + 8
                x = whole(x)
            x = self.stepped(np.trunc, x)
        return replace(x, value=tensor_of(x.value).to(dtype).numpy())


def whole(x: Estimate) -> Estimate:
    """Arithmetic on whole numbers has only the errors of those that were too close to call."""
    return x if x.is_exact else x.within(np.floor(x.error + 0.01), x.ratio)


class Registered(NamedTuple):
    function: Callable[..., Any]
    rounds: bool  # its results are then rounded to their types
    promotes: bool  # its operands are first cast to a common type


# By the op's name. A rule takes a Step and then the op's arguments, with an Estimate for each
# tensor. A formula takes the arguments as they are, and is written in torch. Either may return
# NotImplemented, which leaves the op to torch's decomposition.
RULES: dict[str, Registered] = {}
FORMULAS: dict[Any, Callable[..., Any]] = {}  # a user's is by the op itself


def rule(names: str, rounds: bool = True, promotes: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names.split(), Registered(function, rounds, promotes)))
        return function

    return register


def formula(names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        FORMULAS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def axes_of(x: Estimate, dim: Any) -> list[int]:
    """No axis at all stands for every one."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.value.ndim)
    return sorted(each % x.value.ndim for each in dims) if x.value.ndim else []
