"""LLM inference kernels, and the pipeline that builds, stages and verifies them.

`kernelproof.ops` offers the kernels, and `kernelproof.patch` puts them into a model. The build
imports this package with no numpy installed, so nothing is imported here until it is asked for.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelproof.models.patch import patch as patch
    from kernelproof.specs.spec import Spec

__all__ = ["Spec"]


def __getattr__(name: str) -> Any:
    if name == "Spec":
        from kernelproof.specs.spec import Spec

        return Spec
    if name == "patch":  # not in __all__, as it needs torch and transformers
        try:
            from kernelproof.models.patch import patch
        except ImportError as error:
            if (error.name or "").partition(".")[0] not in ("torch", "transformers"):
                raise
            raise ImportError(
                f"kernelproof.patch needs torch and transformers 5: {error}"
            ) from error
        return patch
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
