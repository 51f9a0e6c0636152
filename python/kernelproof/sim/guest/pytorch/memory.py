"""A device tensor as a job sees it: where it was when the job was queued, not keeping it alive."""

import functools
from typing import Any

import torch

from .. import native
from .values import Form

_CPU = torch.device("cpu")
_storage_at: Any = torch._C._construct_storage_from_data_pointer


class GoneError(Exception):
    """A tensor has no memory. The simulator has filed the finding."""


@functools.lru_cache(maxsize=1 << 12)
def _measures(form: Form) -> tuple[bytes, int]:
    return form.layout, form.elements_spanned * form.dtype.itemsize


def _pointer(mask: torch.Tensor | None) -> int | None:
    return None if mask is None else mask.data_ptr()


class Place:
    __slots__ = ("_address", "_bytes", "_layout", "form", "storage")

    def __init__(self, tensor: torch.Tensor) -> None:
        self.form, self._address = Form.of(tensor), tensor.data_ptr()
        self._layout, self._bytes = _measures(self.form)
        self.storage = self._address - int(tensor.storage_offset()) * self.form.dtype.itemsize

    def open(self, user: bytes) -> torch.Tensor:
        """A CPU tensor over the simulator's own bytes. The methods below need this first."""
        if not self._bytes:
            return self.form.allocate(_CPU)
        if not (pointer := native.locate(self._address, self._layout, user)):
            raise GoneError
        return self.form.over(_storage_at(pointer, _CPU, self._bytes))

    def unwritten(self) -> torch.Tensor | None:
        """A mask of the elements that nothing has written, if there are any."""
        if not self._bytes or not native.find_unwritten(self._address, self._layout, None):
            return None
        mask = torch.empty(self.form.shape, dtype=torch.bool)
        native.find_unwritten(self._address, self._layout, mask.data_ptr())
        return mask

    def mark_written(self, but_for: torch.Tensor | None = None) -> None:
        if self._bytes:
            native.mark_written(self._address, self._layout, _pointer(but_for))

    def touch(self, use: int, only: torch.Tensor | None = None) -> None:
        if self._bytes:
            native.touch(self._address, self._layout, use, _pointer(only))
