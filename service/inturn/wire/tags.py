"""Tags, which say on which workers a job may run."""

import re
from collections.abc import Mapping
from typing import Any

from inturn.wire.errors import InvalidRequest
from inturn.wire.permits import value_at

# A worker with this tag has them all.
EVERY_TAG = "*"

_PLACEHOLDER = re.compile(r"\{(\w+(?:\.\w+)*)\}")


def checked_tag(tag: object) -> str:
    if not (isinstance(tag, str) and tag.isprintable() and tag and tag == tag.strip() and "," not in tag):
        raise ValueError(
            f'{tag!r} cannot be a tag. Use text with no comma, such as "site-ams", and give each by itself.'
        )
    return tag


def checked_template(on: object) -> str:
    if re.search("[{}]", _PLACEHOLDER.sub("", checked_tag(on))):
        raise ValueError(f'on={on!r} has a stray brace. Put an argument\'s name in one pair, as in "site-{{site}}".')
    return str(on)


def paths_in(on: str | None) -> list[str]:
    return _PLACEHOLDER.findall(on or "")


def fill(on: str, key: str, arguments: Mapping[str, Any]) -> str:
    def value_of(match: re.Match[str]) -> str:
        if not (value := key if match[1] == "key" else value_at(match[1], arguments)):
            raise InvalidRequest(f'"{match[1]}" is null or empty.', "args")
        return value

    return _PLACEHOLDER.sub(value_of, on)
