"""The words after `inturn submit`: a job, a key and the job's arguments."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json

from inturn.cli.common.exits import CommandError
from inturn.wire.values.numbers import with_exact_numbers

_ASSIGNMENT = re.compile(r"(?P<name>[^\s=:{]+)(?P<json>:?)=(?P<value>.*)", re.DOTALL)
_FORMS = "Write an argument as name=text or name:=JSON, or all of them as one JSON object in quotes."


def split_words(words: Sequence[str], most_names: int) -> tuple[list[str], dict[str, Any]]:
    """The leading names, and the arguments that follow them."""
    names: list[str] = []
    args: dict[str, Any] = {}
    for position, word in enumerate(words):
        given = _arguments_in(word)
        if given is None:
            if position != len(names) or position >= most_names:
                raise CommandError(f'"{word[:100]}" is no argument. {_FORMS}')
            names.append(word)
        elif twice := given.keys() & args.keys():
            raise CommandError(f'The argument "{min(twice)}" is given twice.')
        else:
            args |= given
    return names, args


def read_json_object(text: str) -> dict[str, Any]:
    value = _read_json(text, "The arguments are")
    if not isinstance(value, dict):
        raise CommandError('The arguments must be one JSON object, such as {"version": "2"}.')
    return value


def _arguments_in(word: str) -> dict[str, Any] | None:
    if word.lstrip().startswith("{"):
        return read_json_object(word)
    if not (found := _ASSIGNMENT.fullmatch(word)):
        return None
    name, value = found["name"], found["value"]
    # Text stays text, so that 2.10 and 007 arrive as typed. The job's annotations make numbers of it.
    return {name: _read_json(value, f'The value of "{name}" is') if found["json"] else value}


def _read_json(text: str, subject: str) -> Any:
    try:
        return with_exact_numbers(text.encode(), from_json(text.encode()))
    except ValueError as error:
        raise CommandError(f"{subject} not valid JSON: {error}. Check the shell's quoting.") from None
