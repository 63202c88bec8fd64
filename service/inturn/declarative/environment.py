"""What a file takes from the environment, and keeping that out of what is logged or stored."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

from inturn.declarative.errors import AppFileError
from inturn.declarative.templates import REQUIRED, Reference

MASK = "***"


class Environment:
    def __init__(self, uses: Mapping[str, list[Reference]]) -> None:
        """`uses` has the references at each key of the file."""
        self.values: dict[str, dict[str, str]] = {"env": {}, "secret": {}}
        missing: dict[str, str] = {}
        for key, references in uses.items():
            for reference in (each for each in references if each.path[0] in self.values):
                kind, name = reference.path
                # A value that was read from a file often ends in a line break.
                if value := os.environ.get(name, "").strip():
                    self.values[kind][name] = value
                elif reference.fallback is REQUIRED:
                    missing.setdefault(name, f"{key}: The environment variable {name} is not set.")
        if missing:
            raise AppFileError("\n".join(missing.values()))
        secrets = self.values["secret"].values()
        self._secrets, self._all = _pattern(secrets), _pattern([*secrets, *self.values["env"].values()])

    def mask_error(self, text: str) -> str:
        return self._all.sub(MASK, text)

    def mask_answer(self, value: Any) -> Any:
        """An answer is stored, and a service may echo what it was sent."""
        if isinstance(value, dict):
            return {self.mask_answer(name): self.mask_answer(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.mask_answer(item) for item in value]
        return self._secrets.sub(MASK, value) if isinstance(value, str) else value


def _pattern(values: Iterable[str]) -> re.Pattern[str]:
    """Matches each value as it is, and as a URL or JSON would spell it."""
    spellings = set()
    for value in values:
        in_json = json.dumps(value)[1:-1]
        spellings |= {
            value,
            quote(value),
            quote(value, safe=""),
            quote_plus(value),
            in_json,
            in_json.replace("/", r"\/"),
        }
    return re.compile("|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)")
