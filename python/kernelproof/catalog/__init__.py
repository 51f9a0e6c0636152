"""One Spec for each op. Every package here is an op family, and lists its own in `SPECS`."""

import importlib
import pkgutil
from functools import cache

from kernelproof.specs.spec import Spec


@cache
def all_specs() -> dict[str, Spec]:
    families = [found.name for found in pkgutil.iter_modules(__path__) if found.ispkg]
    modules = [importlib.import_module(f"{__name__}.{family}") for family in families]
    return {spec.op: spec for module in modules for spec in module.SPECS}
