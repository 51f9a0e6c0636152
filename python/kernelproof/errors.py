"""Errors that the command line prints as one message, and those that skip a case."""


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


class UnsupportedError(Exception):
    """The device cannot hold or express this case, which is then SKIPPED."""


class NotApplicableError(UnsupportedError):
    """The case is past a limit that the manual lists, so it does not count as selected."""
