"""What the simulator needs to know of an operator, beyond its arithmetic."""

import functools
from typing import Any

import torch

from .arithmetic import Arithmetic, Values
from .values import names

# In place, these do not look at what they overwrite.
_OVERWRITE = names(
    "copy fill normal uniform random bernoulli exponential geometric cauchy log_normal"
)
# These read, or write, only the elements of their first tensor that an index picks.
_GATHER = names("index index_select gather take")
_SCATTER = names(
    "_index_put_impl index_copy index_fill index_add index_reduce scatter scatter_add "
    "scatter_reduce put masked_fill masked_scatter"
)
_TAKE_HOST_TENSORS = names("index _index_put_impl _ctc_loss _ctc_loss_backward")
_WAIT = (torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output)


class Traits:
    def __init__(self, op: Any) -> None:
        self.op, self.label = op, op._schema.name.encode()
        arguments, packet = op._schema.arguments, op.overloadpacket
        self.name = packet.__name__.removesuffix("_")
        self.names = [argument.name for argument in arguments]
        self.defaults = [argument.default_value for argument in arguments]
        self.written = [
            n for n, it in enumerate(arguments) if it.alias_info and it.alias_info.is_write
        ]
        self.outs = [place for place in self.written if arguments[place].kwarg_only]
        self.overwritten = self.written if self.name in _OVERWRITE else self.outs
        self.gathers = self.name in _GATHER
        self.scatters = self.name in _SCATTER and self.written == [0]
        self.accumulates = self.scatters and self.name in ("index_add", "scatter_add")  # atomically
        self.is_pointwise = torch.Tag.pointwise in op.tags or self.name == "copy"
        self.takes_host_tensors = self.name in _TAKE_HOST_TENSORS
        self.is_random = torch.Tag.nondeterministic_seeded in op.tags
        takes_numbers = torch._C._should_allow_numbers_as_tensors(packet.__name__)
        self.need_tensors = [
            place
            for place, argument in enumerate(arguments)
            if str(argument.type) in ("Tensor", "Optional[Tensor]") and not takes_numbers
        ]
        self._arithmetic = Arithmetic(op, self.name, self.written)
        self.call = self._arithmetic.call

    @functools.cached_property
    def _has_results_that_values_decide(self) -> bool:
        packet = self.op.overloadpacket
        overloads = [getattr(packet, name) for name in packet.overloads()]
        return any(tag in overload.tags for overload in overloads for tag in _WAIT)

    def waits(self, values: Values) -> bool:
        """Whether the caller cannot go on without the values, as on hardware."""
        if self.name == "index":
            masks = (torch.bool, torch.uint8)
            return any(index is not None and index.dtype in masks for index in values[1])
        if self.name == "repeat_interleave":
            return values[self.names.index("output_size")] is None
        return self._has_results_that_values_decide

    def compute(self, values: Values, seed: int) -> Any:
        if not self.is_random:
            return self._arithmetic(values)
        generator = torch.default_generator
        state = generator.get_state()
        generator.manual_seed(seed)
        try:
            return self._arithmetic(values)
        finally:
            generator.set_state(state)
