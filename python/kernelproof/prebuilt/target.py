"""One staged folder."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from kernelproof.errors import BuildError, trying_to
from kernelproof.prebuilt import host
from kernelproof.prebuilt.manifest import REBUILD, Manifest, read_manifest, sha256_of


def load_module(path: Path) -> ModuleType:
    """Loads an extension module by its path alone, as users' own scripts do."""
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None
    assert spec.loader is not None
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        raise BuildError(f"cannot load {path}: {error}") from error
    return module


@dataclass(frozen=True)
class Target:
    path: Path
    manifest: Manifest

    @classmethod
    def at(cls, path: Path) -> "Target":
        return cls(path.absolute(), read_manifest(path))

    @property
    def name(self) -> str:
        return self.path.name

    def check(self) -> "Target":
        """Raises BuildError unless the files are the manifest's and can run on this host."""
        self.check_files()
        self.check_host()
        return self

    def check_files(self) -> None:
        for name, recorded in self.manifest.files.items():
            path = self.path / name
            with trying_to(f"read {path}", REBUILD, BuildError):
                found = sha256_of(path)
            if found != recorded:
                if read_manifest(self.path) != self.manifest:
                    raise BuildError(f"{self.path} was staged anew during this run. Start again.")
                raise BuildError(
                    f"{path} is truncated or edited: its sha256 is not the manifest's. {REBUILD}"
                )
        for path in self.path.glob("xllm_*.so"):
            if path.name not in self.manifest.files:
                raise BuildError(f"{path} is not in the manifest. Remove it, or build again.")

    def check_host(self) -> None:
        manifest = self.manifest
        if manifest.cpu != host.cpu():
            raise BuildError(
                f"{self.path} was built for {manifest.cpu}, and this host is {host.cpu()}. "
                + REBUILD
            )
        if manifest.python_abi not in ("", host.python_abi()):
            raise BuildError(
                f"{self.path} was built for another Python: {manifest.python_abi}, and this is "
                f"{host.python_abi()}. {REBUILD}"
            )
        for library, versions in manifest.needs.items():
            if library.startswith("libamdhip64."):
                continue  # it comes with the device, and the simulator takes its place
            if absent := host.lacks(library, versions):
                raise BuildError(
                    f"{self.path} needs {absent}, which this host lacks. Install it, or build "
                    "on this host with `nox -s build`."
                )

    def load(self, file_name: str) -> ModuleType:
        module = load_module(self.path / file_name)
        found = getattr(module, "__backend__", None)
        if found != self.manifest.backend:
            raise BuildError(
                f"{self.path / file_name} is for the back end {found!r}, but its manifest says "
                f"{self.manifest.backend!r}. {REBUILD}"
            )
        for op, home in self.manifest.ops.items():
            if home == file_name and not hasattr(module, op):
                raise BuildError(f"{self.path / home} lacks its manifest's op {op}. {REBUILD}")
        return module
