"""What `--reference` and its flags ask for. It is all that a worker needs to make the spec."""

from dataclasses import dataclass
from pathlib import Path

Size = int | tuple[int, ...]

VARIED = "varied"  # the tag of a case whose data is not as the reference's file gives it


@dataclass(frozen=True)
class Reference:
    file: Path
    sizes: tuple[tuple[str, Size], ...] = ()
    precision: str | None = None
    workloads: Path | None = None
    grad: bool = False
    tf32: bool = False
    accumulator: str | None = None
    is_timed: bool = False

    @property
    def flags(self) -> tuple[str, ...]:
        """Those that give the same verdicts again."""
        valued = {
            "--reference": self.file,
            "--size": size_text(dict(self.sizes)),
            "--precision": self.precision,
            "--workloads": self.workloads,
            "--accumulator": self.accumulator,
        }
        words = [word for flag, value in valued.items() if value for word in (flag, str(value))]
        return (*words, *["--grad"] * self.grad, *["--tf32"] * self.tf32)


def size_text(sizes: dict[str, Size]) -> str:
    """As `--size` takes them."""
    return ",".join(
        f"{name}={size if isinstance(size, int) else 'x'.join(map(str, size))}"
        for name, size in sizes.items()
    )
