"""Runs a command in a network namespace that has nothing but loopback."""

import fcntl
import socket
import struct
import subprocess

import pytest

# Every process in it ends with its first, whatever happens to the test.
UNSHARE = ["unshare", "-rn", "--pid", "--fork", "--mount-proc", "--kill-child"]

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def isolated(*command):
    try:
        subprocess.run([*UNSHARE, "true"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"no network namespace can be made: {getattr(error, 'stderr', error)}")
    return [*UNSHARE, *command]


def bring_up_loopback():
    """From inside. It refuses to go on where there is any other interface."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
