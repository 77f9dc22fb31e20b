"""YAML 1.2, in which `1e-3` is a number and `no` is a word."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, SequenceNode, YAMLError

from fedjax_sim._errors import InputError

MOST_BYTES = 10_000_000
MOST_VALUES = 250_000
MOST_DEPTH = 50


def parse(text: str, source: str) -> Any:
    try:
        yaml = YAML(typ="safe", pure=True)
        nodes = yaml.compose(text)
        require_modest(nodes, source)
        return None if nodes is None else yaml.constructor.construct_document(nodes)
    except InputError:
        raise
    except RecursionError:
        raise _too_deep(source) from None
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise InputError(f"{source}{place}: {getattr(error, 'problem', None) or error}") from None


def read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is larger than {MOST_BYTES // 10**6} MB, the limit for a config")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    content = parse(text, str(path))
    if not isinstance(content, dict):
        raise InputError(f"{path} should hold `key: value` lines, such as `data: {{name: digits}}`")
    return content


def dump(content: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(content, text)
    return text.getvalue()


def require_modest(content: Any, source: str) -> None:
    """Count the values that `content` unpacks to, without unpacking it: an alias counts as all that it names."""
    counted: dict[tuple[int, int], int] = {}

    def count(value: Any, depth: int) -> int:
        if depth > MOST_DEPTH:
            raise _too_deep(source)
        if (id(value), depth) not in counted:
            total = len(value) if isinstance(value, range) else 1
            total += sum(count(item, depth + 1) for item in _inside(value))
            if total > MOST_VALUES:
                raise InputError(f"{source} unpacks to more than {MOST_VALUES:,} values, the limit for a config")
            counted[id(value), depth] = total
        return counted[id(value), depth]

    count(content, 0)


def _inside(value: Any) -> Iterable[Any]:
    if isinstance(value, MappingNode):
        return (node for pair in value.value for node in pair)
    if isinstance(value, SequenceNode):
        return value.value
    return value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()


def _too_deep(source: str) -> InputError:
    return InputError(f"{source} contains itself, or is nested more than {MOST_DEPTH} deep, the limit for a config")
