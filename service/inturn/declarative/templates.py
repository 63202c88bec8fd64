"""Text with placeholders, such as `{{ args.version }}` or `{{ steps.probe.slot ?? 0 }}`.

A template is read once, from the file. What fills it is never read as a template again.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, time
from typing import Any

import orjson

from inturn.app.errors import Fail
from inturn.app.job_results import result_json
from inturn.wire.errors import did_you_mean
from inturn.wire.limits import MAX_DEPTH
from inturn.wire.values.describing import Uncarried

Values = Mapping[str, Any]

PLAIN = ("key", "id", "job")
DOTTED = ("args", "steps", "callback", "env", "secret")
REQUIRED = object()

_TEXT = r'"(?:[^"\\]|\\.)*+"'
_PLACEHOLDER = re.compile(
    rf"\{{\{{\s*+(?:(?P<text>{_TEXT})|(?P<path>[\w-]++(?:\.[\w-]++|\[[0-9]++\])*+)"
    rf"(?:\s*+\?\?\s*+(?P<fallback>{_TEXT}|[\w.+-]++|\[\]|\{{\}}))?)\s*+\}}\}}"
)
# Sent as they stand, these would do quiet harm.
_OTHER_SYNTAX = re.compile(rf"\$\{{\w++\}}|\{{\s*+(?:{'|'.join(PLAIN + DOTTED)})(?:\.[\w-]++)*+\s*+\}}")


@dataclass(frozen=True)
class Reference:
    path: tuple[str, ...]
    fallback: Any = REQUIRED

    def __str__(self) -> str:
        return f"{{{{ {'.'.join(self.path)} }}}}"

    def look_up(self, values: Values) -> Any:
        value: Any = values
        for name in self.path:
            if isinstance(value, Mapping) and name in value:
                value = value[name]
            elif isinstance(value, list) and re.fullmatch("[0-9]{1,9}", name) and int(name) < len(value):
                value = value[int(name)]
            elif self.fallback is REQUIRED:
                hint = did_you_mean(name, value) if isinstance(value, Mapping) else ""
                raise Fail(f'{self} has no value, as there is no "{name}".{hint}')
            else:
                return self.fallback
        return self.fallback if value is None and self.fallback is not REQUIRED else value


@dataclass(frozen=True)
class Template:
    parts: tuple[str | Reference, ...]

    @property
    def references(self) -> list[Reference]:
        return [part for part in self.parts if isinstance(part, Reference)]

    def text(self, values: Values, encode: Callable[[str], str] = str) -> str:
        """Fill it in. `encode` is for the values; the file's own text stays as it is."""
        pieces = []
        for part in self.parts:
            if isinstance(part, str):
                pieces.append(part)
            elif (value := part.look_up(values)) is None:
                raise Fail(f'{part} is null, which cannot stand in text. Give it a fallback, such as ?? "".')
            else:
                pieces.append(encode(as_text(value)))
        return "".join(pieces)

    def value(self, values: Values) -> Any:
        """A placeholder that stands alone keeps its value's type."""
        match self.parts:
            case (Reference() as only,):
                return only.look_up(values)
        return self.text(values)


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    json = to_json(value)
    # A time or a Decimal from a Python client is text in JSON.
    return str(orjson.loads(json)) if json.startswith(b'"') else json.decode()


def to_json(value: Any) -> bytes:
    try:
        return result_json(value)
    except Uncarried as error:
        raise Fail(f"A value cannot be sent as JSON: {error}.") from None


def parse(source: str) -> Template:
    parts: list[str | Reference] = []
    position = 0
    while (start := source.find("{{", position)) >= 0:
        found = _PLACEHOLDER.match(source, start)
        if not found:
            raise ValueError(
                f"The placeholder at character {start + 1} cannot be read. "
                'Write it like {{ args.version }}, or {{ "{{" }} for the braces themselves.'
            )
        if source[position:start].endswith("$") and found["path"] and found["path"].startswith(("env.", "secret.")):
            raise ValueError('Leave out the "$" before the placeholder.')
        parts += [_literal(source[position:start]), _json(found["text"]) if found["text"] else _reference(found)]
        position = found.end()
    parts.append(_literal(source[position:]))
    return Template(tuple(part for part in parts if part != ""))


def parse_tree(tree: Any, depth: int = 0) -> Any:
    """The same tables and arrays, with a template for each string."""
    if depth > MAX_DEPTH:
        raise ValueError(f"It is nested more than {MAX_DEPTH} deep.")
    if isinstance(tree, dict):
        if any("{{" in name for name in tree):
            raise ValueError("A placeholder can stand in a value, but not in a name.")
        return {name: parse_tree(value, depth + 1) for name, value in tree.items()}
    if isinstance(tree, list):
        return [parse_tree(value, depth + 1) for value in tree]
    if isinstance(tree, date | time):
        return tree.isoformat()
    return parse(tree) if isinstance(tree, str) else tree


def fill_tree(tree: Any, values: Values) -> Any:
    if isinstance(tree, dict):
        return {name: fill_tree(value, values) for name, value in tree.items()}
    if isinstance(tree, list):
        return [fill_tree(value, values) for value in tree]
    return tree.value(values) if isinstance(tree, Template) else tree


def references_in(tree: Any) -> Iterator[Reference]:
    if isinstance(tree, Template):
        yield from tree.references
    elif isinstance(tree, dict | list):
        for value in tree.values() if isinstance(tree, dict) else tree:
            yield from references_in(value)


def _literal(text: str) -> str:
    if found := _OTHER_SYNTAX.search(text):
        inner = found[0].strip("${} ")
        meant = f"env.{inner}" if found[0].startswith("$") and inner not in PLAIN else inner
        raise ValueError(f'"{found[0]}" is no placeholder. Did you mean "{{{{ {meant} }}}}"?')
    return text


def _reference(found: re.Match[str]) -> Reference:
    root, *rest = re.findall(r"[\w-]+", found["path"])
    return Reference((root.lower(), *rest), _json(found["fallback"]) if found["fallback"] else REQUIRED)


def _json(text: str) -> Any:
    try:
        return orjson.loads(text)
    except ValueError:
        raise ValueError(f'{text[:50]} is not a JSON value, such as "text", 0, false or null.') from None
