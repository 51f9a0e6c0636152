"""A double of torch_npu, whose tensors are torch's own, on its PrivateUse1 device.

Their memory and streams are those of the CANN that the process finds, which is the stand-in. So the
host cannot touch them, and the modules can. An aten op waits for the current stream, and then runs
on copies on the host. As in torch_npu, a cast to float64 gives float32.
"""

import ctypes
import math
import threading
import weakref
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType, SimpleNamespace

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from kernelproof.device import dlpack
from kernelproof.device.npu import CANN, started
from kernelproof.numerics.formats import UINT8
from kernelproof.torch.tensors import end_of

aten, acl, npu = torch.ops.aten, started(CANN), ModuleType("torch.npu")
_TO_DEVICE, _TO_HOST = 1, 2
_ON_THE_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_current = SimpleNamespace(device=0, streams={})
_streams, _unused, _lent, _lock = [], [], dlpack.Managed(), threading.RLock()


def get_npu_format(tensor):
    return 2


def npu_fusion_attention(*args, **kwargs):
    raise NotImplementedError("transformers only imports it")


def _in_torch_npu(function):
    setattr(npu, function.__name__, function)
    return function


def _index(device=None):
    index = device if isinstance(device, int | None) else torch.device(device).index
    return _current.device if index is None else index


@contextmanager
def _on(index):
    """Autograd's threads have no device of their own."""
    with _lock:
        acl.call("SetDevice", index)
        try:
            yield
        finally:
            acl.call("SetDevice", _current.device)


@_in_torch_npu
class Stream:
    def __init__(self, device=None):
        self.index = _index(device)
        with _on(self.index):
            self.npu_stream = acl.new_stream()
        _streams.append(self)

    def synchronize(self):
        with _on(self.index):
            acl.synchronize(self.npu_stream)


@_in_torch_npu
def current_stream(device=None):
    if (index := _index(device)) not in _current.streams:
        _current.streams[index] = Stream(index)
    return _current.streams[index]


@_in_torch_npu
@contextmanager
def stream(chosen):
    before, _current.streams[chosen.index] = current_stream(chosen.index), chosen
    try:
        yield
    finally:
        _current.streams[chosen.index] = before


@_in_torch_npu
def synchronize(device=None):
    """Only now is memory freed, since work that is queued may use it."""
    index = _index(device)
    for each in _streams:
        if each.index == index:
            each.synchronize()
    for place in [place for place in _unused if place[0] == index]:
        _unused.remove(place)
        acl.free(place[1])


@_in_torch_npu
def set_device(device):
    acl.call("SetDevice", _index(device))
    _current.device = _index(device)


@_in_torch_npu
@cache
def device_count():
    count = ctypes.c_uint32()
    acl.call("GetDeviceCount", ctypes.byref(count))
    return count.value


vars(npu).update(
    is_available=lambda: True,
    is_initialized=lambda: True,
    current_device=_index,
    get_device_name=lambda device=None: acl.device_name(_index(device)),
    get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
    manual_seed_all=lambda seed: None,  # its random numbers are the host's
    get_rng_state=lambda device=None: torch.get_rng_state(),
    set_rng_state=lambda state, device=None: torch.set_rng_state(state),
    _is_in_bad_fork=lambda: False,
)
_setup_privateuseone_for_python_backend("npu", npu)


class _Memory:
    def __init__(self, index, size):
        with _on(index):
            self.address = acl.allocate(size + 1)
        weakref.finalize(self, _unused.append, (index, self.address))


def _new_bytes(index, size):
    """The storage owns them. A deleter in Python would lose any exception that is under way."""
    memory, place = _Memory(index, size), (dlpack.DEVICE_TYPES["npu"], index)
    with _lock:
        _lent.tensor = dlpack.describe(memory.address, place, UINT8, [size], [1])
        made = torch.from_dlpack(dlpack.capsule(ctypes.addressof(_lent), dlpack.CAPSULE_NAME))
    made.untyped_storage().memory = memory
    return made


def _copy(index, to, source, size, kind):
    handle = current_stream(index).npu_stream
    with _on(index):
        acl.copy(to, source, size, kind, handle)


def _span(x):
    return (end_of(x) - x.storage_offset()) * x.itemsize if x.numel() else 0


def _on_the_host(x):
    """With the same strides, and what lies between its elements."""
    if not x.is_npu:
        return x
    flat = torch.empty(_span(x) // x.itemsize, dtype=x.dtype, device="cpu")
    if x.numel():
        _copy(x.device.index, flat.data_ptr(), x.data_ptr(), _span(x), _TO_HOST)
    return flat.as_strided(x.shape, x.stride())


def _store(x, mirror):
    if x.numel():
        _copy(x.device.index, x.data_ptr(), mirror.data_ptr(), _span(x), _TO_DEVICE)
    return x


def _empty_strided(size, stride, dtype=None, layout=None, device=None, pin_memory=None):
    like = torch.empty_strided(size, stride, dtype=dtype, device="meta")
    return _new_bytes(_index(device), _span(like)).view(like.dtype).as_strided(size, stride)


def _empty(size, dtype=None, layout=None, device=None, pin_memory=None, memory_format=None):
    like = torch.empty(size, device="meta", memory_format=memory_format)
    return _empty_strided(size, like.stride(), dtype, device=device)


def _copy_from(source, target, non_blocking=False):
    mirror = _on_the_host(target).copy_(_on_the_host(source))
    return _store(target, mirror) if target.is_npu else target


def _to_copy(x, **options):
    if options.get("dtype") == torch.float64 and options.get("device") is None:
        options["dtype"] = torch.float32
    composite = torch._C.DispatchKey.CompositeExplicitAutograd
    return aten._to_copy.default._op_dk(composite, x, **options)


def _resize_storage(storage, size, elsewhere=torch.UntypedStorage.resize_):
    if storage.device.type != "npu":
        return elsewhere(storage, size)
    index, kept = storage.device.index, min(size, storage.nbytes())
    with _disable_current_modes():
        larger, bounce = _new_bytes(index, size).untyped_storage(), ctypes.c_buffer(kept + 1)
        _copy(index, ctypes.addressof(bounce), storage.data_ptr(), kept, _TO_HOST)
        _copy(index, larger.data_ptr(), ctypes.addressof(bounce), kept, _TO_DEVICE)
        storage._swap_data_ptr_(_new_bytes(index, 0).untyped_storage())
        storage._swap_data_ptr_(larger)
    storage.memory = larger.memory
    return storage


def _resize(x, size, memory_format=None):
    if (
        needed := (x.storage_offset() + math.prod(size)) * x.itemsize
    ) > x.untyped_storage().nbytes():
        x.untyped_storage().resize_(needed)
    return aten.resize_.default.redispatch(_ON_THE_CPU, x, size, memory_format=memory_format)


def _through_the_host(op, *args, **kwargs):
    if not torch._C._should_allow_numbers_as_tensors(op.overloadpacket.__name__):
        pairs = zip(args, op._schema.arguments, strict=False)  # torch has unwrapped its numbers
        args = [torch.as_tensor(x) if str(each.type) == "Tensor" else x for x, each in pairs]
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    devices = {x.device for x in tensors if x.is_npu or (x.ndim and "index" not in op.name())}
    if len(devices) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device, in {op}")
    device = devices.pop() if devices else kwargs["device"]
    mirrors = {id(x): _on_the_host(x) for x in tensors}
    own_args, own_kwargs = tree_map_only(torch.Tensor, lambda x: mirrors[id(x)], (args, kwargs))
    results = op(*own_args, **own_kwargs | ({"device": "cpu"} if "device" in kwargs else {}))

    given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
    written = [given.get(a.name) for a in op._schema.arguments if a.alias_info and a.is_write]
    originals = {id(mirrors[id(x)]): x for x in tree_leaves(written) if x is not None}
    for x in originals.values():
        mirror = mirrors[id(x)]
        _store(x, mirror) if mirror.shape == x.shape else x.resize_(mirror.shape).copy_(mirror)
    return tree_map_only(
        torch.Tensor, lambda x: originals[id(x)] if id(x) in originals else x.to(device), results
    )


_aten, _any = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
_any.fallback(_through_the_host, "PrivateUse1")
for _name, _kernel in {
    "empty.memory_format": _empty,
    "empty_strided": _empty_strided,
    "_copy_from": _copy_from,
    "_to_copy": _to_copy,
    "resize_": _resize,
    "convolution": partial(_through_the_host, aten.convolution.default),
}.items():
    _aten.impl(_name, _kernel, "PrivateUse1")
# The CPU's kernels for these touch no memory.
for _op in (
    *(aten.as_strided.default, aten.view.default, aten._reshape_alias.default),
    *(aten.unfold.default, aten.view_as_real.default, aten.view_as_complex.default),
    *(aten.set_.source_Storage_storage_offset, aten.set_.source_Storage, aten.set_.source_Tensor),
):
    _aten.impl(_op, partial(_op.redispatch, _ON_THE_CPU), "PrivateUse1")
torch.UntypedStorage.resize_ = _resize_storage
set_device(0)
