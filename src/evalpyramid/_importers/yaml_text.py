"""YAML without its guesses: `no`, `007` and `12:30` stay text, and no tag builds an object."""

import json
import re
from pathlib import Path
from typing import Any

from evalpyramid._errors import Error, require
from evalpyramid._importers.files import read_text, too_deep, whole_characters
from evalpyramid._records.loose import MAX_DEPTH
from evalpyramid._records.values import Json

MAX_ALIAS_GROWTH = 20  # values for each character of the file, once aliases are expanded

_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9]\d{0,17})(\.\d+)?")


class MappingAtLine(dict[str, Json]):
    """A mapping that knows the line on which it starts."""

    line = 1


class Bare(str):
    """An unquoted scalar that JSON would read as a number, `true` or `false`."""


def read_yaml(path: Path) -> list[tuple[int, Json]]:
    yaml = require("yaml", extra="files", purpose=f"Reading {path.name}")
    text = read_text(path)
    reader = _Reader(path, 100_000 + MAX_ALIAS_GROWTH * len(text))
    try:
        nodes = list(yaml.compose_all(text, yaml.BaseLoader))
    except RecursionError:
        raise too_deep(path) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        cause = getattr(error, "problem", None) or getattr(error, "reason", error)
        raise Error(f"{where}: this is not valid YAML ({cause}). Correct it.") from None
    return [(node.start_mark.line + 1, reader.value(node, 0)) for node in nodes if node.value]


def cell(value: Json, *, nested: bool = False) -> Json:
    """A column's scalar is text, as in any table. Inside a list or a mapping, JSON's rules hold."""
    if isinstance(value, Bare):
        return json.loads(value) if nested else str(value)
    if isinstance(value, list):
        return [cell(item, nested=True) for item in value]
    if isinstance(value, dict):
        return {key: cell(item, nested=True) for key, item in value.items()}
    return value


class _Reader:
    """Turns nodes into values, within the limits on depth and on aliases."""

    def __init__(self, path: Path, allowance: int) -> None:
        self._path = path
        self._allowance = allowance

    def value(self, node: Any, depth: int) -> Json:
        self._allowance -= 1
        if depth > MAX_DEPTH:
            raise too_deep(self._where(node) + ",")
        if self._allowance < 0:
            raise Error(
                f"{self._path} has aliases that expand past the limit of {MAX_ALIAS_GROWTH} "
                "values for each character of the file. Write the values out."
            )
        if node.id == "sequence":
            return [self.value(item, depth + 1) for item in node.value]
        if node.id == "mapping":
            return self._mapping(node, depth + 1)
        if node.style is None and node.value in ("", "~", "null"):
            return None
        if node.style is None and _JSON_SCALAR.fullmatch(node.value):
            return Bare(node.value)
        return whole_characters(node.value)

    def _mapping(self, node: Any, depth: int) -> MappingAtLine:
        own: dict[str, Json] = {}
        for key, item in node.value:
            if key.id != "scalar":
                raise Error(f"{self._where(key)}: a key must be text. Quote text that has braces.")
            if key.value in own:
                raise Error(f"{self._where(key)}: {key.value!r} is given twice. Keep one.")
            own[whole_characters(key.value)] = self.value(item, depth)
        mapping = MappingAtLine()
        mapping.line = node.start_mark.line + 1
        merged = own.pop("<<", [])
        for base in reversed(merged if isinstance(merged, list) else [merged]):
            if not isinstance(base, dict):
                raise Error(f"{self._where(node)}: << merges mappings only. Correct it.")
            mapping.update(base)
        mapping.update(own)
        return mapping

    def _where(self, node: Any) -> str:
        return f"{self._path}, line {node.start_mark.line + 1}"
