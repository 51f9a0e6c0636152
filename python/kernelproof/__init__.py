"""LLM inference kernels, and the pipeline that builds, stages and verifies them.

`kernelproof.ops` offers the kernels. The build imports this package with no numpy installed, so
nothing is imported here until it is asked for.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelproof.specs.spec import Spec

__all__ = ["Spec"]


def __getattr__(name: str) -> Any:
    if name == "Spec":
        from kernelproof.specs.spec import Spec

        return Spec
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
