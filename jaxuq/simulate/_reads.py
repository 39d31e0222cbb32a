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
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

GENERATORS = np.random.Generator, np.random.RandomState, random.Random
_SIMPLE = int, float, complex, str, bytes, PurePath, np.number, np.bool_, type(None)
_ARRAY_PACKAGES = "numpy", "jaxlib", "pandas", "xarray"
_CHANGING = "append", "add", "extend", "insert", "update", "setdefault", "pop", "put"
_MOST_ITEMS = 100_000


class Reads(NamedTuple):
    # Code and values, but for those that the code changes itself, as counters and caches.
    constants: list[Any]
    # Module, dotted name and value of data and code that a worker's fresh import may not have.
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


def _changed(steps: list[dis.Instruction]) -> set[str]:
    """The names in expressions such as `calls.append(x)`, `cache[x] = y` and `self.count += 1`."""

    def start(step: dis.Instruction) -> tuple[Any, ...]:
        return (step.positions.lineno, step.positions.col_offset) if step.positions else ()

    stores, loads = ("STORE_SUBSCR", "STORE_ATTR"), ("LOAD_METHOD", "LOAD_ATTR")
    places = {
        start(step)
        for step in steps
        if step.opname in stores or (step.opname in loads and step.argval in _CHANGING)
    }
    return {
        step.argval
        for step in steps
        if step.opname in ("STORE_GLOBAL", "STORE_DEREF")
        or (start(step) in places and step.opname.endswith(("GLOBAL", "DEREF", "ATTR")))
    }


class _Walk:
    """`state` gathers the names of what the code changes itself, which are no settings."""

    def __init__(self, state: set[str], assigned: set[str]) -> None:
        self.found, self._state, self._assigned = Reads([], []), state, assigned
        self._seen: dict[Any, Any] = {}

    def value(self, value: Any, names: list[str]) -> None:
        """`names` are the attributes that might be asked of it."""
        kind, note = type(value), self.found.constants
        if kind.__module__.partition(".")[0] in _ARRAY_PACKAGES and _is_data(value):
            with suppress(TypeError):  # a JAX key has no NumPy form
                value = np.asarray(value) if hasattr(value, "shape") else value
        if _is_constant(value):
            note.extend(_comparable(value))
        elif isinstance(value, types.ModuleType):
            if _is_users(vars(value)):
                self._globals(vars(value), names, names)
        elif not self._is_new(value) or len(self._seen) > _MOST_ITEMS:
            return
        elif isinstance(value, list | tuple | dict):
            for item in value.items() if isinstance(value, dict) else value:
                self.value(item, names)
        elif isinstance(value, functools.partial):
            self.value((value.func, value.args, value.keywords), names)
        elif isinstance(value, types.MethodType):
            self.value((value.__func__, value.__self__), names)
        elif isinstance(value, types.FunctionType) and _is_users(value.__globals__):
            self._function(value)
        elif isinstance(value, type):
            self._class(value)
        elif callable(value) and (inner := inspect.unwrap(value)) is not value:
            self.value(inner, names)
        elif (
            kind is types.SimpleNamespace or dataclasses.is_dataclass(kind) or _is_users_class(kind)
        ):
            self._class(kind)
            self._attributes(getattr(value, "__dict__", {}), names)
        elif callable(value):
            note.append(getattr(value, "__name__", kind.__name__))

    def _is_new(self, value: Any, *detail: Any) -> bool:
        new = (key := (id(value), *detail)) not in self._seen
        self._seen[key] = value  # kept, or its id could be used again
        return new

    def _attributes(self, owned: Mapping[str, Any], names: list[str]) -> None:
        for name, value in list(owned.items()):
            if name not in self._state and (name[:2] != "__" or name in ("__call__", "__init__")):
                self.value(value, names)

    def _ship(self, owner: Any, name: str, value: Any) -> None:
        """If a worker would find `owner` by importing it."""
        if owner.__module__ != "__main__":
            path = owner.__qualname__.split(".")
            found = functools.reduce(
                lambda o, part: getattr(o, part, None), path, sys.modules.get(owner.__module__)
            )
            if found is owner:
                self.found.settings.append((owner.__module__, ".".join([*path, name]), value))

    def _class(self, kind: type) -> None:
        for base in filter(_is_users_class, kind.__mro__):
            if self._is_new(base, "class"):
                self._attributes(vars(base), [])
                for name, value in vars(base).items():
                    if name[0] != "_" and not issubclass(base, enum.Enum) and _is_data(value):
                        self._ship(base, name, value)

    def _globals(self, namespace: dict[str, Any], wanted: list[str], names: list[str]) -> None:
        module = sys.modules.get(namespace.get("__name__", ""))
        imported = module is not None and vars(module) is namespace
        for name in filter(namespace.__contains__, wanted):
            value = namespace[name]
            # Each function asks other things of a module.
            asked = names if isinstance(value, types.ModuleType) else ()
            if name not in self._assigned and self._is_new(namespace, name, *asked):
                if imported and namespace["__name__"] != "__main__" and _is_data(value):
                    self.found.settings.append((namespace["__name__"], name, value))
                self._named(name, value, names)

    def _named(self, name: str, value: Any, names: list[str]) -> None:
        if name not in self._state or callable(value) or isinstance(value, types.ModuleType):
            self.value(value, names)

    def _function(self, function: types.FunctionType) -> None:
        codes = list(_nested(function.__code__))
        steps = [step for code in codes for step in dis.get_instructions(code)]

        def used_by(operation: str) -> list[str]:
            return sorted({step.argval for step in steps if step.opname == operation})

        self._assigned.update(used_by("STORE_GLOBAL"))
        if function.__name__ not in ("__init__", "__post_init__"):
            self._state.update(_changed(steps) - set(codes[0].co_cellvars))
        self._ship(function, "__code__", codes[0])  # its file may have been edited since
        names = sorted({name for code in codes for name in code.co_names})
        for code in codes:
            literals = [c for c in code.co_consts if _is_constant(c)]
            self.found.constants.extend([code.co_code, code.co_names, literals])
        self._globals(function.__globals__, used_by("LOAD_GLOBAL"), names)
        for name, cell in zip(codes[0].co_freevars, function.__closure__ or (), strict=True):
            if cell != types.CellType():
                self._named(name, cell.cell_contents, names)
        self.value((function.__defaults__, function.__kwdefaults__), names)


def reads(function: Any) -> Reads:
    """The first walk only finds what is state."""
    state: set[str] = set()
    assigned: set[str] = set()
    _Walk(state, assigned).value(function, [])
    (walk := _Walk(state, assigned)).value(function, [])
    return walk.found
