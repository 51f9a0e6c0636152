"""What the verifier needs from a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from kernelproof.numerics.formats import Array, DType


class Allocation(ABC):
    """Bytes aligned to 256. Those never written cost no host memory."""

    address: int

    @abstractmethod
    def write(self, offset: int, data: Array) -> None: ...

    @abstractmethod
    def read(self, offset: int, into: Array) -> None: ...

    @abstractmethod
    def array(
        self, offset: int, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> Any:
        """An array to pass to a kernel. `offset` is in bytes and `strides` in elements."""

    @abstractmethod
    def free(self) -> None: ...

    def forbid(self, offset: int, size: int) -> None:  # noqa: B027
        """Has a kernel's access to these bytes reported, on a device that can."""


def one_finding(findings: Sequence[object]) -> list[str]:
    """The first, with the number of the others."""
    more = f"; and {len(findings) - 1} more findings" if len(findings) > 1 else ""
    return [f"{first}{more}" for first in findings[:1]]


class Device(ABC):
    name: str
    is_simulated = False  # whether this case's calls handed their work to a simulator

    @abstractmethod
    def allocate(self, size: int) -> Allocation: ...

    @abstractmethod
    def fetch(self, array: Any) -> tuple[DType, Array]:
        """The dtype and bits of an array that a kernel returned. TypeError if it is none."""

    @abstractmethod
    def dtype_argument(self, dtype: DType) -> Any:
        """What this device's arrays call the dtype."""

    def within(self, setting: str) -> "Device":
        """This device, used in one of the ways that its Subject lists, such as on a side stream."""
        return self

    def leave(self) -> None:  # noqa: B027
        """Makes current again the device that was so when this one was opened."""

    def begin_case(self) -> None:  # noqa: B027
        """Forgets where the last case ran."""

    def run(self, call: Callable[[], Any]) -> Any:
        """Makes the call, and returns its result once its work is done."""
        return call()

    def take_findings(self) -> list[str]:
        """The faults that the device itself saw since it was last asked."""
        return []

    def take_counters(self) -> tuple[dict[str, int], list[str]]:
        """What the device counted since it was last asked, and the kernels that it ran."""
        return {}, []
