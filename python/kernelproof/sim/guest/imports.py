"""Acting on a module as soon as it has been imported."""

from __future__ import annotations

import importlib.util
import sys

TYPE_CHECKING = False  # importing typing would slow the start of every process
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Action = Callable[[ModuleType], None]


class _Loader:
    """Takes the place of the module's own loader until the module runs."""

    def __init__(self, spec: ModuleSpec, actions: list[Action]) -> None:
        self._spec, self._actions = spec, actions
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        while self._actions:
            self._actions.pop(0)(module)


class _Finder:
    def __init__(self) -> None:
        self.actions: dict[str, list[Action]] = {}
        self._asking: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not self.actions.get(name) or name in self._asking:
            return None
        self._asking.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._asking.discard(name)
        if spec and spec.loader:
            spec.loader = _Loader(spec, self.actions[name])  # type: ignore[assignment]
        return spec


_finder = _Finder()


def after_import(name: str, action: Action) -> None:
    if sys.modules.get(name):
        action(sys.modules[name])
        return
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.actions.setdefault(name, []).append(action)
