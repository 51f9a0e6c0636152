"""A worker process: opens a subject on one device, then answers each case with its row."""

import ctypes
import resource
import signal
import sys
from multiprocessing.connection import Connection

from kernelproof.errors import KernelproofError
from kernelproof.verify.rows import Site, answer

_PR_SET_PDEATHSIG = 1


def main() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # a hung one must not outlive a run
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    parent = Connection(int(sys.argv[1]))
    subject, device, options = parent.recv()
    try:
        impl = subject.open(device)
    except KernelproofError as error:
        parent.send(error)
        return
    site = Site(impl.device.name, impl.ran_on, dict(impl.extra))
    parent.send(site)
    while case := parent.recv():
        parent.send(answer(case, impl, subject, site, options))
