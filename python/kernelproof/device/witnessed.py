"""A device for someone else's kernels, which may pass their work on to a simulator."""

from collections.abc import Callable
from typing import Any

from kernelproof.device.base import Allocation, Device, one_finding
from kernelproof.numerics.formats import Array, DType
from kernelproof.sim.witness import Testimony, witnessing

_SIMULATOR = "kernelproof simulator"


class Witnessed(Device):
    def __init__(self, device: Device, loading: Testimony | None = None) -> None:
        """`loading` is what the kernels' file did as it was imported."""
        self._device, self._seen, loading = device, Testimony(), loading or Testimony()
        self._standing = [f"as it was imported: {fault}" for fault in loading.faults]
        self._say_where(loading.launched)

    def begin_case(self) -> None:
        self._seen = Testimony()
        self._say_where(bool(self._standing))

    def _say_where(self, is_simulated: bool) -> None:
        self.is_simulated = is_simulated or self._device.is_simulated
        self.name = _SIMULATOR if self.is_simulated else self._device.name

    def run(self, call: Callable[[], Any]) -> Any:
        try:
            with witnessing(self._seen):
                return self._device.run(call)
        except SystemExit as leaving:  # as error-checking helpers do
            if self._seen.faults:
                raise RuntimeError(f"it called exit({leaving.code!r})") from leaving
            raise
        finally:
            self._say_where(self._seen.launched or bool(self._standing))

    def take_findings(self) -> list[str]:
        faults, self._seen.faults = self._seen.faults, []
        return one_finding([*dict.fromkeys(faults + self._standing)]) + self._device.take_findings()

    def allocate(self, size: int) -> Allocation:
        return self._device.allocate(size)

    def fetch(self, array: Any) -> tuple[DType, Array]:
        return self._device.fetch(array)

    def dtype_argument(self, dtype: DType) -> Any:
        return self._device.dtype_argument(dtype)
