"""Errors that the command line prints as one message, and those that skip a case."""

from collections.abc import Iterator
from contextlib import contextmanager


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


@contextmanager
def trying_to(
    action: str, advice: str = "", kind: type[KernelproofError] = UsageError
) -> Iterator[None]:
    """Turns an OSError into "cannot `action`", with the system's reason."""
    try:
        yield
    except OSError as error:
        raise kind(f"cannot {action}: {error.strerror}{advice and '. '}{advice}") from error


class UnsupportedError(Exception):
    """The device cannot hold or express this case, which is then SKIPPED."""


class Inconclusive(UnsupportedError):
    """The kernel neither passed nor failed, as its reference gives no bound that would tell."""


class NotApplicableError(UnsupportedError):
    """The case is past a limit that the manual lists, so it does not count as selected."""


class DeclinedError(NotApplicableError, NotImplementedError):
    """A back end said so during the call, which must then have written nothing."""
