"""Where someone else's code object or HIP program runs: on the visible devices, or simulated."""

from dataclasses import dataclass
from pathlib import Path

from kernelproof.errors import DeviceError
from kernelproof.impls import hip
from kernelproof.impls.base import Placement
from kernelproof.impls.gpu import visible_gpus
from kernelproof.sim import amd, preload


@dataclass(frozen=True)
class Venue:
    is_simulated: bool
    devices: tuple[int, ...]
    environment: dict[str, str]
    replay_flags: list[str]

    def notice(self, name: str) -> str:
        return f"{name} runs on the simulator, not on a GPU." if self.is_simulated else ""


def venue_for(image: bytes, placement: Placement, arch: str, prebuilt: Path | None) -> Venue:
    """Without `arch`, the simulated chip is one that the image has code for."""
    if visible := visible_gpus("hip", placement, hip.ADVICE):
        return Venue(False, tuple(visible), hip.runtime_path(), ["--on", "hardware"])
    chip, devices = arch or amd.chip_for(image), placement.devices or (0,)
    if chip not in amd.CHIPS:
        raise DeviceError(f"{chip} needs its device: the simulator runs {' and '.join(amd.CHIPS)}")
    if prebuilt and not any(prebuilt.glob("sim-*")) and any(prebuilt.parent.glob("sim-*")):
        prebuilt = prebuilt.parent
    environment = preload.environment(amd.RUNTIMES, max(devices) + 1, prebuilt=prebuilt)
    flags = ["--on", "sim", "--arch", chip]
    flags += ["--prebuilt", str(prebuilt.absolute())] if prebuilt else []
    return Venue(True, devices, environment | {"KERNELPROOF_SIM_ARCH": chip}, flags)
