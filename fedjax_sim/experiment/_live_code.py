"""A checksum of code that has no file of its own, such as a function in a notebook, and of all that it reads there."""

import dis
import functools
import hashlib
import inspect
from collections.abc import Iterator, Mapping
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_OF_A_CLASS = ("__dict__", "__weakref__", "__doc__", "__firstlineno__", "__dataclass_fields__", "_abc_impl")
_OF_A_MODULE = ("_id", "_state", "_pytree__state")  # Flax's own bookkeeping, which differs between equal modules
_STATELESS = ("logging", "_io", "pathlib", "typing", "ipykernel")  # these count by what they print as


def checksum_of_live(value: Any) -> str:
    """The same for equal code and values, in any cell and any process. Libraries' functions count by their names."""
    home = getattr(value, "__module__", None)
    digest, seen, pending = hashlib.sha256(), {}, [value]
    while pending:
        item = pending.pop()
        if item is None or isinstance(item, bool | int | float | complex | str | bytes):
            digest.update(repr(item).encode())
        elif id(item) not in seen:
            seen[id(item)] = item  # held, so that no other value can take its id
            pending += _parts(item, {"__main__", home if isinstance(value, FunctionType | type) else None})
    return digest.hexdigest()


def _parts(value: Any, homes: set[str | None]) -> list[Any]:
    """What decides how `value` behaves."""
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_varnames, value.co_consts]
    if isinstance(value, FunctionType):
        enclosed = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
        if value.__globals__.get("__name__") not in homes:
            return [value.__module__, value.__qualname__, enclosed]
        read = {name: value.__globals__[name] for name in _globals_read(value.__code__) if name in value.__globals__}
        return [value.__code__, value.__defaults__, value.__kwdefaults__, enclosed, read]
    if isinstance(value, type):
        members = {name: item for name, item in vars(value).items() if name not in _OF_A_CLASS}
        return [value.__qualname__, *([members, value.__bases__] if value.__module__ in homes else [])]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if hasattr(value, "__wrapped__"):  # such as `jax.jit` of a function
        return [value.__wrapped__]
    if isinstance(value, Mapping):
        return [len(value), *value.keys(), *value.values()]
    if isinstance(value, list | tuple | set | frozenset):
        return [len(value), *(value if isinstance(value, list | tuple) else sorted(value, key=repr))]
    if hasattr(value, "__array__"):
        return _of_array(value)
    if type(value).__module__.split(".")[0] in _STATELESS or not hasattr(value, "__dict__"):
        return [type(value), "" if " at 0x" in repr(value) else repr(value)]
    return [type(value), {name: item for name, item in vars(value).items() if name not in _OF_A_MODULE}]


def _of_array(value: Any) -> list[Any]:
    try:
        array = np.asarray(value)
    except TypeError:  # a JAX key
        return [repr(value)]
    return [array.shape, array.dtype.name, array.tolist() if array.dtype.hasobject else array.tobytes()]


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_read(constant)
