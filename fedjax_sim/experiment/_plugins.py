"""`module:function` names: finding the module beside the config or on the import path, and noticing when it changes."""

import ast
import hashlib
import importlib
import importlib.util
import operator
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from fedjax_sim._errors import InputError, unknown

_LOCK = threading.RLock()
_loaded: dict[tuple[str, Path], tuple[str, ModuleType]] = {}
_ours: set[str] = set()  # the names in sys.modules that came from a config's folder


def load(reference: str, folder: Path) -> Any:
    module_name, _, attribute = reference.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), *attribute.split("."))):
        raise InputError(f"{reference!r} should be module:function, such as my_rules:shrunk_mean for my_rules.py")
    try:
        local = sources(module_name, folder)
        module = _import_local(module_name, folder, local) if local else importlib.import_module(module_name)
    except Exception as error:  # the module is the user's, and can fail in any way
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            hint = "; leave out the .py" if module_name.endswith(".py") else ""
            raise InputError(f"{reference}: there is no module {module_name} in {folder} or installed{hint}") from None
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise InputError(f"importing {module_name} failed: {type(error).__name__}: {error}{place}") from error
    try:
        return operator.attrgetter(attribute)(module)
    except AttributeError:
        raise unknown(f"name in {module_name}:", attribute, (n for n in dir(module) if n[0] != "_")) from None


def sources(module: str, folder: Path) -> dict[str, bytes]:
    """By relative path: the module's file in `folder`, if it is there, and every file there that it imports."""
    found: dict[str, bytes] = {}
    pending = [module]
    while pending:
        parts = pending.pop().split(".")
        if parts[0] == "fedjax_sim":  # a config in the checkout's root has this very package beside it
            continue
        for depth in range(1, len(parts) + 1):
            stem = "/".join(parts[:depth])
            for name in (f"{stem}.py", f"{stem}/__init__.py"):
                if name not in found and (folder / name).is_file():
                    found[name] = (folder / name).read_bytes()
                    pending += _imports(found[name], name)
    return found


def checksum(reference: str, folder: Path) -> str:
    module = reference.partition(":")[0]
    if local := sources(module, folder):
        return _digest(local)
    origin = getattr(importlib.import_module(module), "__file__", None)
    return _digest({module: Path(origin).read_bytes() if origin else b""})


def _digest(files: dict[str, bytes]) -> str:
    return hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()


def _imports(source: bytes, name: str) -> Iterator[str]:
    package = ".".join(name.split("/")[:-1])
    for node in ast.walk(ast.parse(source, name)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _import_local(name: str, folder: Path, files: dict[str, bytes]) -> ModuleType:
    """Import afresh whenever the files have changed, and never hand one folder's module to another's config."""
    with _LOCK:
        digest = _digest(files)
        if (known := _loaded.get((name, folder))) and known[0] == digest:
            return known[1]
        tops = {path.split("/")[0].removesuffix(".py") for path in files}
        displaced = {key: sys.modules.pop(key) for key in list(sys.modules) if key.split(".")[0] in tops}
        # Without bytecode: a cached file's time stamp can miss an edit made within the same second.
        wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        sys.path.insert(0, str(folder))
        importlib.invalidate_caches()
        try:
            _loaded[name, folder] = digest, importlib.import_module(name)
        finally:
            sys.dont_write_bytecode = wrote_bytecode
            sys.path.remove(str(folder))
            sys.modules.update({key: module for key, module in displaced.items() if key.split(".")[0] not in _ours})
            _ours.update(tops - displaced.keys())
        if str(folder) not in sys.path:
            sys.path.append(str(folder))  # for imports inside its functions
        return _loaded[name, folder][1]
