"""An underscore keeps a module or a name within its package. The order of the packages is import-linter's to check."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1] / "fedjax_sim"


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fedjax_sim."):
            yield from ([*node.module.split(".")[1:], alias.name] for alias in node.names)


def test_no_package_imports_what_another_keeps_private():
    crossing = [
        (path.name, package, inside)
        for path in ROOT.rglob("*.py")
        for package, *inside in imported_by(path)
        if package != path.relative_to(ROOT).parts[0]
    ]
    assert len(crossing) > 100
    assert [found for found in crossing if any(name.startswith("_") for name in found[2])] == []
