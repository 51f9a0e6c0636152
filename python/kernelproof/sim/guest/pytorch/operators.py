"""The kernels that take the place of torch's own on CUDA. Each checks, allocates and queues."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from .. import native, origin
from .arithmetic import LackingError, Values
from .jobs import Computation, Delivery, Inspection, check
from .memory import Place
from .plans import Given, Plan, plan_for, plan_of, require_dense
from .traits import Traits
from .values import Bare, Form, items_in, mapped, names

_C: Any = torch._C
_aten: Any = torch.ops.aten

# These launch no kernel. Nor do views.
_KEPT = names(
    "empty empty_strided resize_ set_ record_stream is_set_to is_pinned _pin_memory zero_ "
    "_fused_sdp_choice _efficientzerotensor _use_cudnn_ctc_loss _use_miopen_ctc_loss"
)
# These have no CUDA kernel of their own, but choose one in a way that no registration can change.
_COMPOSITE = names("copy_ convolution _convolution convolution_backward")

_libraries: list[object] = []  # a registration lasts as long as its library


def _device_of(traits: Traits, values: Values) -> int:
    tensors = list(items_in(values))
    named = (it for it in values if isinstance(it, torch.device))
    device = next((it.device for it in tensors if it.is_cuda), None) or next(named)
    changed = [tensor for place in traits.written for tensor in items_in(values[place])]
    for tensor in tensors:
        require_dense(tensor)
        is_welcome = tensor.is_cpu and (not tensor.dim() or traits.takes_host_tensors)
        if tensor.device != device and (not is_welcome or any(tensor is it for it in changed)):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{device} and {tensor.device}! (in {traits.op.name()})"
            )
    return _C._cuda_getDevice() if device.index is None else device.index  # type: ignore[no-any-return]


def _refuse_partial_overlap(traits: Traits, values: Values) -> None:
    """As torch does, for tensors without gaps. The host's kernel cannot see what they share."""
    for target in (it for place in traits.written for it in items_in(values[place])):
        for source in items_in(values):
            apart = source.data_ptr() - target.data_ptr()
            if source is target or not -source.nbytes < apart < target.nbytes:
                continue
            is_dense = all(
                Form.of(it).elements_spanned == it.numel() > 0 for it in (source, target)
            )
            is_same = (
                not apart and source.nbytes == target.nbytes and source.stride() == target.stride()
            )
            if is_dense and not is_same:
                raise RuntimeError(
                    "unsupported operation: some elements of the input tensor and the written-to "
                    "tensor refer to a single memory location. Please clone() the tensor before "
                    "performing the operation."
                )


def _draw_seed(generator: torch.Generator | None, device: int) -> int:
    """The numbers are not a GPU's, but follow from the generator's state as those do."""
    generator = generator or torch.cuda.default_generators[device]
    if generator.device.type != "cuda":
        raise RuntimeError(
            f"Expected a 'cuda' device type for generator but found '{generator.device.type}'"
        )
    if torch.cuda.is_current_stream_capturing():  # its state cannot be read then
        _captured_draws[0] += 1
        return hash((generator.initial_seed(), -_captured_draws[0])) % 2**62
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    return hash((generator.initial_seed(), offset)) % 2**62


_captured_draws = [0]


def _allocate(traits: Traits, plan: Plan, values: Values, device: int) -> tuple[Any, list[Place]]:
    """The results, and the places of the new ones. `out` arguments get their sizes."""
    outs = [tensor for place in traits.outs for tensor in items_in(values[place])]
    for tensor, form in zip(outs, plan.outs, strict=True):
        if tensor.shape != form.shape:
            tensor.resize_(form.shape).as_strided_(form.shape, form.strides)
    given, new = list(items_in(values)), []

    def result_for(planned: Form | Given) -> torch.Tensor:
        if isinstance(planned, Given):
            return given[planned.number]
        new.append(planned.allocate(torch.device("cuda", device)))
        return new[-1]

    return mapped(plan.results, result_for, (Form, Given)), [Place(tensor) for tensor in new]


def _run_now(traits: Traits, values: Values, device: int, seed: int) -> Any:
    """Waits for the stream. Errors reach the caller."""
    unsized = list(values)
    for place in traits.outs:
        unsized[place] = mapped(values[place], lambda it: torch.empty(0, dtype=it.dtype))
    job = Computation(traits, unsized, device, seed)
    job.queue()
    torch.cuda.current_stream(device).synchronize()
    if job.error:
        raise job.error
    if not job.given:
        raise RuntimeError(f"CUDA error: a tensor of {traits.op.name()} has no memory")
    results, targets = _allocate(traits, plan_of(traits, job.given, job.results), values, device)
    targets += [Place(tensor) for place in traits.outs for tensor in items_in(values[place])]
    if targets:
        Delivery(job, [it.clone() for it in job.fresh(job.given, job.results)], targets).queue()
    return results


def _issue(traits: Traits, values: Values) -> Any:
    device, seed = _device_of(traits, values), 0
    if traits.is_pointwise:
        _refuse_partial_overlap(traits, values)
    if traits.is_random:
        generator = next(items_in(values, torch.Generator), None)
        seed = _draw_seed(generator, device)
        values = [None if value is generator else value for value in values]
    for place in traits.need_tensors:  # the dispatcher has turned these into numbers
        if isinstance(values[place], int | float | complex):
            dtype = torch.result_type(next(items_in(values)), values[place])
            values[place] = torch.scalar_tensor(values[place], dtype=dtype)
    plan = plan_for(traits, values)
    if plan is None:
        return _run_now(traits, values, device, seed)
    results, targets = _allocate(traits, plan, values, device)
    job = Computation(traits, values, device, seed)
    job.targets = targets
    job.queue()
    return results


def _copy(traits: Traits, values: Values) -> Any:
    """Between devices, and to or from the host, torch's own code only calls the runtime."""
    target, source, non_blocking = values
    if not isinstance(source, torch.Tensor):
        return target.fill_(source)
    if source.device == target.device:
        return _issue(traits, values)
    if source.is_cuda and target.is_cuda:  # but it would have a kernel convert
        plain = source.new_empty(target.shape, dtype=target.dtype).copy_(source)
        if Form.of(plain) != Form.of(target):
            return target.copy_(plain.to(target.device, non_blocking=non_blocking))
        source = plain
    elif source.is_cuda and not origin.is_saving():
        Inspection(source).queue()
    return traits.op._op_dk(_C.DispatchKey.CompositeExplicitAutograd, target, source, non_blocking)


def _fill(traits: Traits, values: Values) -> Any:
    """Benchmarks clear hundreds of megabytes at each turn, which as a memset costs nothing."""
    target, value = values
    is_zero = not isinstance(value, torch.Tensor) and repr(value) in ("0", "0.0", "False")
    if not (is_zero and target.is_contiguous()):
        return _issue(traits, values)
    with torch.cuda.device(device := target.get_device()):
        stream = _C._cuda_getCurrentRawStream(device)
        check(native.memset(target.data_ptr(), 0, target.nbytes, stream))
    return target


class _Kernel:
    def __init__(self, op: Any) -> None:
        self._op = op
        self._traits: Traits | None = None
        special = {"copy_": _copy, "fill_": _fill}
        self._issue: Callable[[Traits, Values], Any] = special.get(
            op.overloadpacket.__name__, _issue
        )

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        traits = self._traits = self._traits or Traits(self._op)
        rest = zip(traits.names[len(arguments) :], traits.defaults[len(arguments) :], strict=True)
        values = [*arguments, *(keywords.get(name, default) for name, default in rest)]
        try:
            with Bare():
                return self._issue(traits, values)
        except LackingError as error:
            native.complain(native.LACKING, 0, native.encoded(str(error)), origin.current())
            raise


ENTRY_POINTS = (_Kernel.__call__,)


def register() -> None:
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a kernel that is replaced
        for full_name in _C._dispatch_get_all_op_names():
            space, _, name = full_name.partition("::")
            packet, _, overload = name.partition(".")
            if space != "aten" or packet in _KEPT:
                continue
            is_composite = packet in _COMPOSITE and not overload
            if not is_composite and not _C._dispatch_has_kernel_for_dispatch_key(full_name, "CUDA"):
                continue
            op = getattr(getattr(_aten, packet), overload or "default")
            if not op.is_view:
                library.impl(name, _Kernel(op), "CUDA")
