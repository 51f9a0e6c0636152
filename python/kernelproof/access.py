"""Letting nobody read a new file or folder who could not read the one that it stands for."""

import os
import stat
from contextlib import suppress
from pathlib import Path

_ACL = "system.posix_acl_access"


def keep_access(old: Path, new: Path) -> None:
    """For what replaces `old`, if there is one."""
    if old.exists():
        _grant(old, new, stat.S_IMODE(old.stat().st_mode))


def limit_access(source: Path, copy: Path) -> None:
    """For a copy, which has what the umask gave it. Its owner keeps that."""
    mode = stat.S_IMODE(copy.stat().st_mode)
    _grant(source, copy, mode & (source.stat().st_mode | ~0o077))


def _grant(original: Path, path: Path, mode: int) -> None:
    group, others, acl = mode >> 3 & 0o7, mode & 0o7, b""
    with suppress(OSError):
        acl = os.getxattr(original, _ACL)
    if acl or group != others:  # then the mode means the same only with the same group and list
        try:
            os.chown(path, -1, original.stat().st_gid)
            if acl:
                os.setxattr(path, _ACL, acl)
        except OSError:
            everyone = 0 if acl else group & others
            mode = mode & ~0o077 | everyone << 3 | everyone
    with suppress(OSError):  # a file system without modes
        path.chmod(mode)
