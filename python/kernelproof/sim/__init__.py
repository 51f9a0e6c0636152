"""The GPU simulator: `launch` runs PTX on numpy arrays, with every check on."""

from kernelproof.sim.control import KernelFaultError, SimulatorError
from kernelproof.sim.guest.finding import Finding
from kernelproof.sim.module import Module, Uninitialised, launch
from kernelproof.sim.records import Launch, Site

__all__ = [
    "Finding",
    "KernelFaultError",
    "Launch",
    "Module",
    "SimulatorError",
    "Site",
    "Uninitialised",
    "launch",
]
