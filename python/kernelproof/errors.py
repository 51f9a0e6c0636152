"""Errors that the command line prints as one message, each with its exit status."""


class KernelproofError(Exception):
    """Something that the user can put right. The message names the cause and the fix."""

    exit_status = 2


class UsageError(KernelproofError):
    """Wrong arguments, or an input that is refused."""


class BuildError(KernelproofError):
    """A staged build is missing, damaged or made for another host."""


class DeviceError(KernelproofError):
    """The device that was asked for is not there."""

    exit_status = 3
