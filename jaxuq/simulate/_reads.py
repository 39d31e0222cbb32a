"""The user's own code that a function calls, and the plain values that this code reads."""

import dataclasses
import dis
import enum
import functools
import inspect
import random
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

GENERATORS = np.random.Generator, np.random.RandomState, random.Random
_SIMPLE = int, float, complex, str, bytes, PurePath, np.number, np.bool_, type(None)
_ARRAY_PACKAGES = "numpy", "jaxlib", "pandas", "xarray"


class Reads(NamedTuple):
    # Code, and values other than lists and dicts, which often count calls or cache results.
    constants: list[Any]
    # Module, name and value of globals that a worker's fresh import may not have.
    settings: list[tuple[str, str, Any]]


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return isinstance(value, _SIMPLE) or (type(value) is np.ndarray and value.dtype != object)


def _is_data(value: Any, depth: int = 6) -> bool:
    """Whether a copy is as good as the original, which is not so of a handle or a sentinel."""
    kind = type(value)
    if isinstance(value, (*_SIMPLE, *GENERATORS, enum.Enum)):
        return True
    if kind.__module__.partition(".")[0] in _ARRAY_PACKAGES:
        return hasattr(kind, "__array__") and not isinstance(value, np.memmap)
    if isinstance(value, tuple | list | set | dict):
        parts = value.items() if isinstance(value, dict) else value
    elif getattr(value, "__dict__", None) and (
        kind is types.SimpleNamespace or dataclasses.is_dataclass(kind) or _is_users_class(kind)
    ):
        parts = vars(value).values()
    else:
        return False
    return depth > 0 and all(_is_data(part, depth - 1) for part in parts)


def _is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is not None and not issubclass(kind, type) and _is_users(vars(module))


def _comparable(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from _comparable(item)
    else:
        yield value.tobytes() if isinstance(value, np.ndarray) else value


@functools.cache
def _libraries() -> tuple[str, ...]:
    return sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()


def _is_users(namespace: dict[str, Any]) -> bool:
    package = str(namespace.get("__name__")).partition(".")[0]
    if package == "jaxuq" or package in sys.builtin_module_names:
        return False
    return package == "__main__" or not str(namespace.get("__file__")).startswith(_libraries())


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


class _Walk:
    """`assigned` gathers the globals that the code sets itself: its state, and no setting."""

    def __init__(self, assigned: set[tuple[int, str]]) -> None:
        self.found, self._seen, self._assigned = Reads([], []), set[Any](assigned), assigned

    def value(self, value: Any, names: list[str]) -> None:
        """`names` are the attributes that might be asked of it."""
        if _is_constant(value):
            self.found.constants.extend(_comparable(value))
        elif isinstance(value, types.ModuleType):
            if _is_users(vars(value)):
                self._globals(vars(value), names, names)
        elif isinstance(value, functools.partial):
            for part in value.func, *value.args, *value.keywords.values():
                self.value(part, names)
        elif isinstance(value, types.FunctionType) and _is_users(value.__globals__):
            self._function(value)
        elif isinstance(value, types.MethodType):
            self.value(value.__func__, names)
        elif callable(value) and not isinstance(value, type):
            if (inner := inspect.unwrap(value)) is not value:
                self.value(inner, names)
            elif isinstance(call := type(value).__call__, types.FunctionType):
                self.value(call, names)

    def _is_new(self, *key: Any) -> bool:
        new = key not in self._seen
        self._seen.add(key)
        return new

    def _globals(self, namespace: dict[str, Any], wanted: list[str], names: list[str]) -> None:
        module = sys.modules.get(namespace.get("__name__", ""))
        imported = module is not None and vars(module) is namespace
        for name in filter(namespace.__contains__, wanted):
            value = namespace[name]
            # Each function asks other things of a module.
            asked = names if isinstance(value, types.ModuleType) else ()
            if self._is_new(id(namespace), name, *asked):
                if imported and namespace["__name__"] != "__main__" and _is_data(value):
                    self.found.settings.append((namespace["__name__"], name, value))
                self.value(value, names)

    def _function(self, function: types.FunctionType) -> None:
        if not self._is_new(function):
            return
        codes = list(_nested(function.__code__))
        steps = [step for code in codes for step in dis.get_instructions(code)]

        def used_by(operation: str) -> list[str]:
            return sorted({step.argval for step in steps if step.opname == operation})

        self._assigned.update((id(function.__globals__), n) for n in used_by("STORE_GLOBAL"))
        names = sorted({name for code in codes for name in code.co_names})
        for code in codes:
            literals = [c for c in code.co_consts if _is_constant(c)]
            self.found.constants.extend([code.co_code, code.co_names, literals])
        self._globals(function.__globals__, used_by("LOAD_GLOBAL"), names)
        for name, cell in zip(codes[0].co_freevars, function.__closure__ or (), strict=True):
            if name not in used_by("STORE_DEREF") and cell != types.CellType():
                self.value(cell.cell_contents, names)
        for default in *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values():
            self.value(default, names)


def reads(function: Any) -> Reads:
    assigned: set[tuple[int, str]] = set()
    _Walk(assigned).value(function, [])
    (walk := _Walk(assigned)).value(function, [])
    return walk.found
