"""The shape of an app's file, and reading it."""

import re
import tomllib
from collections.abc import Collection, Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError, model_validator

from inturn.declarative.errors import AppFileError
from inturn.wire.errors import did_you_mean
from inturn.wire.fields import GivenPriority, whole_number_as_text
from inturn.wire.limits import MAX_DEPTH, MAX_RESULT, MB
from inturn.wire.times import to_millis, to_rate
from inturn_topology import DEFAULT_PARTITIONS, MAX_PARTITIONS

MAX_FILE = MB
METHODS = ("get", "post", "put", "patch", "delete")
TYPES: dict[str, Any] = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list[Any],
    "object": dict[str, Any],
    "any": Any,
}
_SHORT_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "list": "array"}
_OTHER_TOOLS_KEYS = {"if": "when", "failed_when": "fail_if", "interval": "every"}
_PROBLEMS_SHOWN = 5
_ANY_SPELLING = BeforeValidator(lambda name: re.sub(r"[\s_-]", "", str(name).lower()))
# What a word processor or a web page leaves in text, where it is hard to see.
_PASTED = {
    "\u201d": ' It has curly quotes; TOML needs straight ones (").',
    "\u00a0": " It has no-break spaces; TOML needs plain ones.",
}
_IN_TOML_TERMS = {
    "missing": "It is missing",
    "model_type": "It must be a table",
    "dict_type": "It must be a table",
    "list_type": "It must be an array; each step starts with [[jobs.NAME.steps]], in double brackets",
    "string_type": "It must be text, in quotes",
}


def _known_keys(table: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """The table with its keys in their plain spelling: `Max-Backoff` is `max_backoff`."""
    plain: dict[str, Any] = {}
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_").replace(" ", "_")
        if name not in known:
            meant = _OTHER_TOOLS_KEYS.get(name, "")
            hint = did_you_mean(meant if meant in known else name, known) or f" The keys here are: {', '.join(known)}."
            raise ValueError(f'Unknown key "{key[:100]}".{hint}')
        if name in plain:
            raise ValueError(f'The key "{name}" is given twice.')
        plain[name] = value
    return plain


def _duration(value: Any) -> Any:
    if not isinstance(value, str | int | float) or isinstance(value, bool):
        raise ValueError('A duration is text, such as "1h30m", or a number of seconds.')
    to_millis(value)
    return value


def _rate(value: Any) -> Any:
    to_rate(value)
    return value


def _not_a_switch(value: Any) -> Any:
    # `retry = true` would otherwise mean one attempt.
    if isinstance(value, bool):
        raise ValueError("It must be a number.")
    return value


def _not_json_text(value: Any) -> Any:
    if isinstance(value, str) and re.match(r'\s*(\{\s*"|\[\s*["{])', value):
        raise ValueError('This would be sent as one string. Write it with no quotes around it: json = { name = "x" }.')
    return value


def _type_name(given: str) -> str:
    name = given.strip().lower()
    name = _SHORT_TYPES.get(name, name)
    if name not in TYPES:
        raise ValueError(f'Unknown type "{given[:100]}".{did_you_mean(name, TYPES) or f" Use {list(TYPES)}."}')
    return name


def _short_for(key: str) -> BeforeValidator:
    """Lets a table with one key that matters be written as that key's value."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value})


_lower_case = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Span = Annotated[Any, AfterValidator(_duration)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_a_switch)]
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Text = Annotated[str, BeforeValidator(whole_number_as_text)]
Expression = Annotated[str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else value)]


class Table(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _spelling(cls, table: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        return _known_keys(table, known) if isinstance(table, dict) else table

    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}


class RetryTable(Table):
    attempts: Count | None = None
    backoff: Span = "1s"
    max_backoff: Span = None
    within: Span = None


class Argument(Table):
    type: Annotated[str, AfterValidator(_type_name)] = "string"
    default: Any = None
    optional: bool = False
    choices: Annotated[list[Any], Field(min_length=1)] | None = None


class BasicAuth(Table):
    user: Text
    password: Text


class Calling(Table):
    """What a service sets for all its calls, and a step for its own."""

    headers: dict[str, Text] = {}
    auth: BasicAuth | None = None
    timeout: Span = None
    retry: Annotated[RetryTable, _short_for("attempts")] | None = None
    fail_if: Expression | None = None


class Service(Calling):
    url: str


class Wait(Table):
    source: str
    serial: Text | None = None
    timeout: Span = "1h"
    fail_if: Expression | None = None


class Step(Calling):
    name: str | None = None
    service: str | None = None
    get: str | None = None
    post: str | None = None
    put: str | None = None
    patch: str | None = None
    delete: str | None = None
    query: dict[str, Any] = {}
    json_body: Annotated[Any, AfterValidator(_not_json_text)] = Field(default=None, alias="json")
    form: dict[str, Any] | None = None
    at_most_once: bool = False
    limits: Names = []
    sleep: Any = None
    callback: Annotated[Wait, _short_for("source")] | None = None
    always: bool = False
    when: Expression | None = None
    until: Expression | None = None
    every: Span = "10s"
    within: Span = "1h"


class Limit(Table):
    concurrency: Count | None = None
    rate: Annotated[Any, AfterValidator(_rate)] = None
    by: str | None = None


class Job(Table):
    description: str | None = None
    args: dict[str, Annotated[Argument, _short_for("type")]] = {}
    steps: list[Step] = Field(min_length=1, max_length=200)
    result: Any = None
    timeout: Span = None
    expires: datetime | str | float | None = None
    concurrency: Count | None = None
    rate: Annotated[Any, AfterValidator(_rate)] = None
    limits: Names = []
    on_failure: Annotated[Literal["continue", "pause"], _lower_case] = "continue"
    webhook: str | None = None
    priority: GivenPriority = None
    tenant_by: str | None = None
    on: str | None = None


class Schedule(Table):
    job: str
    cron: str
    timezone: str | None = None
    key: Text | None = None
    args: dict[str, Any] | None = None
    expires: Span = None


class Verify(Table):
    provider: Annotated[Literal["github", "hmac", "slack", "standardwebhooks", "stripe", "wechat"], _ANY_SPELLING]
    secret_env: str
    tolerance: Span = None
    aes_key_env: str | None = None
    app_id: str | None = None
    header: str | None = None
    algorithm: str | None = None
    encoding: str | None = None
    prefix: str | None = None
    timestamp_header: str | None = None
    id_header: str | None = None


class Hook(Table):
    verify: Verify | None = None
    when: dict[str, str | bool | int | list[str | bool | int]] | None = None
    serial_field: str | None = None
    source: str | None = None
    source_field: str | None = None
    body_field: str | None = None
    job: str | None = None
    key_field: str | None = None
    id_field: str | None = None
    delay: Span = None
    arg_fields: dict[str, str] | None = None
    body_arg: str | None = None
    reply: Text | None = None
    reply_type: str | None = None
    secret_env: str | None = None


class Webhook(Table):
    url: str
    secret_env: str | None = None
    timeout: Span = None
    retry: Annotated[RetryTable, _short_for("attempts")] | None = None


class AppFile(Table):
    name: str
    partitions: int = Field(default=DEFAULT_PARTITIONS, ge=1, le=MAX_PARTITIONS)
    connections: Count = 500
    max_response_bytes: int = Field(default=MAX_RESULT // 2, ge=1, le=MAX_RESULT)
    services: dict[str, Annotated[Service, _short_for("url")]] = {}
    limits: dict[str, Limit] = {}
    jobs: dict[str, Job] = {}
    schedules: dict[str, Schedule] = {}
    hooks: dict[str, Hook] = {}
    webhooks: dict[str, Annotated[Webhook, _short_for("url")]] = {}


def read(path: Path) -> AppFile:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE + 1)
    except OSError as error:
        raise AppFileError(f"It cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise AppFileError("It is not UTF-8 text, as TOML must be. Save it again as UTF-8.") from None
    if len(text) > MAX_FILE:
        raise AppFileError(f"It is longer than {MAX_FILE:,} characters.")
    try:
        document = tomllib.loads(text)
        _check_depth(document)
        return AppFile.model_validate(document)
    except ValidationError as error:
        raise AppFileError("\n".join(map(_sentence, error.errors(include_input=False)[:_PROBLEMS_SHOWN]))) from None
    except ValueError as error:
        hint = "".join(words for character, words in _PASTED.items() if character in text)
        raise AppFileError(f"It is not valid TOML: {error}.{hint}") from None
    except RecursionError:
        raise AppFileError(f"Its tables or arrays are nested too deeply. The limit is {MAX_DEPTH} levels.") from None


def _check_depth(value: Any, depth: int = 0) -> None:
    """How deep the parser itself can go depends on the process's recursion limit."""
    if depth > MAX_DEPTH:
        raise RecursionError
    for member in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _check_depth(member, depth + 1)


def _sentence(problem: Any) -> str:
    # People count steps from 1.
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    message = _IN_TOML_TERMS.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    return f"{key or 'At the top'}: {message}{'' if message.endswith(('.', '?')) else '.'}"
