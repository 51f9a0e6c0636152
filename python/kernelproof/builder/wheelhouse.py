"""Fills a folder with the wheels that `make WHEELHOUSE=DIR` needs on a host with no network."""

import argparse
import email
import platform
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kernelproof.errors import UsageError
from kernelproof.files import check_writable, write_whole

_DEFAULT_GLIBC = 28  # that of openEuler 20.03, and older than Ubuntu 20.04's


@dataclass(frozen=True)
class Host:
    cpu: str
    glibc: int  # the minor version
    python: str

    def pip_flags(self) -> list[str]:
        """pip takes platform tags literally, so every older glibc is named too."""
        tags = [f"manylinux_2_{minor}" for minor in range(self.glibc, 4, -1)] + ["manylinux2014"]
        flags = [f"--platform={tag}_{self.cpu}" for tag in tags]
        return [*flags, f"--python-version={self.python}", "--only-binary=:all:"]

    def needs(self, requirement: Requirement) -> bool:
        facts = {
            "extra": "",
            "os_name": "posix",
            "sys_platform": "linux",
            "platform_system": "Linux",
            "platform_machine": self.cpu,
            "python_version": self.python,
            "python_full_version": f"{self.python}.0",
        }
        return not requirement.marker or requirement.marker.evaluate(facts)


def fill(folder: Path, requirements: Sequence[str], host: Host) -> list[str]:
    """pip judges a dependency's conditions by this host, so those of the other are added."""
    check_writable(folder / "wheel")
    wanted = [_plain(each) for each in map(Requirement, requirements) if host.needs(each)]
    while True:
        with tempfile.TemporaryDirectory() as scratch:
            wheels = _download(wanted, host, Path(scratch))
            if absent := absent_dependencies(wheels, host):
                wanted += absent
                continue
            for wheel in wheels:
                write_whole(folder / wheel.name, wheel.read_bytes())
            return [wheel.name for wheel in wheels]


def absent_dependencies(wheels: Sequence[Path], host: Host) -> list[str]:
    present = {canonicalize_name(wheel.name.partition("-")[0]) for wheel in wheels}
    needed = (each for wheel in wheels for each in _dependencies(wheel) if host.needs(each))
    return sorted({_plain(each) for each in needed if canonicalize_name(each.name) not in present})


def _plain(requirement: Requirement) -> str:
    return str(requirement).partition(";")[0].strip()


def _dependencies(wheel: Path) -> Iterator[Requirement]:
    with zipfile.ZipFile(wheel) as archive:
        [name] = (n for n in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n))
        metadata = email.message_from_bytes(archive.read(name))
    return map(Requirement, metadata.get_all("Requires-Dist", []))


def _download(requirements: Sequence[str], host: Host, folder: Path) -> list[Path]:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
    command = [*pip, f"--dest={folder}", *host.pip_flags(), *requirements]
    if subprocess.run(command, check=False).returncode:
        raise UsageError(
            f"pip cannot get every wheel for Python {host.python} on {host.cpu} with glibc "
            f"2.{host.glibc}. Its message above names the package."
        )
    return sorted(folder.glob("*.whl"))


def _host(platform_name: str, python: str) -> Host:
    place = re.fullmatch(r"(?:manylinux_2_(\d\d)_|(manylinux2014_)|linux_)?(\w+)", platform_name)
    if not place or (cpu := place[3].replace("arm64", "aarch64")) not in ("aarch64", "x86_64"):
        raise UsageError(
            f"--platform {platform_name!r}: expected aarch64, x86_64, or a tag such as "
            "manylinux_2_34_aarch64"
        )
    version = re.fullmatch(r"3\.?(\d\d)(\.\d+)?", python)
    if not version:
        raise UsageError(f"--python {python!r}: expected 3.10 or later")
    return Host(cpu, int(place[1] or (17 if place[2] else _DEFAULT_GLIBC)), f"3.{version[1]}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="nox -s wheelhouse --", description=__doc__)
    add = parser.add_argument
    add("--platform", default=platform.machine(), help="aarch64, x86_64 or a manylinux tag")
    add("--python", "--python-version", default=platform.python_version(), help="such as 3.10")
    add("--out", type=Path, default=Path("wheelhouse"), metavar="DIR", help="default: wheelhouse")
    add("--with", dest="wanted", action="append", default=[], metavar="PACKAGE", help="such as ray")
    args = parser.parse_args()
    try:
        host = _host(args.platform, args.python)
        wheels = fill(args.out, args.wanted, host)
    except (UsageError, InvalidRequirement) as error:
        print(f"wheelhouse: {error}", file=sys.stderr)
        return UsageError.exit_status
    print(f"{args.out} has {len(wheels)} wheels for Python {host.python} on {host.cpu}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
