"""Arguments, bodies and text to show: with no secret values, and no credentials or query values in URLs."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus

from pydantic import AfterValidator
from pydantic_core import from_json

from inturn.wire.submission import Submission
from inturn.wire.values.numbers import with_exact_numbers, write_json
from inturn.wire.values.packing import MASK, TYPES, hide_secrets, mask_typed, without_types

# The way from a job's arguments to a secret. ANY stands for every member of a list or an object.
SecretPath = Sequence[str]
ANY = "*"
# Before a name: each field of that name, at any depth and in any spelling, also in JSON that is held as text.
ANYWHERE = "**"
# A path's last step may be this, and then names that each end in a slash. It stands for the members with other names.
_EXCEPT = "!/"

# A shorter one would be masked inside ordinary words, which would show what it is.
_SHORTEST_SECRET = 4
# JSON may escape the slashes. A password may hold one unescaped, and is then told from a port by its first characters.
_CREDENTIALS = re.compile(
    r'(?:(?<=://)|(?<=:\\/\\/))(?:[^/?#\s"\\]+|[^/?#\s"\\:\[]*+:(?!\d+[/?#]|//)[^\s"\\@]{1,100}+)(?=@)'
)
# It needs no scheme, since some libraries quote only the path. It takes the rest of the line, since a value that was
# not encoded can hold anything, and more pairs can follow it.
_QUERY = re.compile(r'(?:\?|#(?=[\w%&=.-]{0,200}token=))[^\s"\\<>?=]++=.*')
# A query that is one bare value, and a session id as Java's servers put it in the path.
_BARE_VALUE = re.compile(r"""(://[^\s"\\<>?]{1,2000}+\?|;(?i:jsessionid)=)[\w%+/~-]++(?![^\s"\\<>?]{0,200}=)""")
# Quotes and backslashes end a value, so JSON stays JSON.
_PAIR = re.compile(r'((?:^#|[?&]|\\u0026)[^\s"\\<>?&=]++=)([^\s"\\<>&]++)(?=(&?))')


def other_than(names: Iterable[str]) -> str:
    """The step to the members that no annotation names, which may be secrets whose names are misspelt."""
    return _EXCEPT + "".join(f"{name}/" for name in names)


def named_only(secrets: Iterable[SecretPath]) -> list[SecretPath]:
    return [path for path in secrets if not (path and path[-1].startswith(_EXCEPT))]


def may_need_masking(json_text: str) -> bool:
    """Each mark of a URL's secrets or of a typed value has one of these characters, or is written with an escape."""
    return "=" in json_text or "@" in json_text or "?" in json_text or "$" in json_text or "\\u" in json_text


def hide_urls(text: str) -> str:
    if "@" in text:
        text = _CREDENTIALS.sub(MASK, text)
    if "?" in text or ";" in text:
        text = _BARE_VALUE.sub(rf"\g<1>{MASK}", text)
    return _QUERY.sub(lambda query: _PAIR.sub(_hide_value, query[0]), text) if "=" in text else text


def _hide_value(pair: re.Match[str]) -> str:
    name, value, more_follow = pair.groups()
    # Punctuation at a URL's end belongs to the sentence around it.
    secret = value if more_follow else value.rstrip("',.:;)")
    return f"{name}{secret and MASK}{value[len(secret) :]}"


def hide_in_text(text: str, secrets: Iterable[str]) -> str:
    return hide_urls(_without(text, _longest_forms_first(secrets)))


def hide_in_json(texts: Sequence[str], secrets: Iterable[str]) -> list[str]:
    """Each stays JSON. URLs are left as they are."""
    together = "".join(texts)
    forms = [form for form in _longest_forms_first(secrets) if json.dumps(form, ensure_ascii=False)[1:-1] in together]

    def hidden(data: Any) -> Any:
        if isinstance(data, dict):
            return {hidden(name): hidden(member) for name, member in data.items()}
        if isinstance(data, list):
            return list(map(hidden, data))
        return _without(data, forms) if type(data) is str else MASK if str(data) in forms else data

    return [write_json(hidden(json_or_mask(text))).decode() for text in texts] if forms else list(texts)


def json_or_mask(text: str) -> Any:
    try:
        return from_json(text)
    except ValueError:
        return MASK


def _longest_forms_first(secrets: Iterable[str]) -> list[str]:
    forms = {form for secret in secrets if len(secret) >= _SHORTEST_SECRET for form in _forms_of(secret)}
    return sorted(forms, key=len, reverse=True)


def _without(text: str, forms: Iterable[str]) -> str:
    for form in forms:
        text = text.replace(form, MASK)
    return text


def hide_urls_within(data: Any) -> Any:
    """For any JSON value."""
    if isinstance(data, dict):
        return {name: hide_urls_within(member) for name, member in data.items()}
    if isinstance(data, list):
        return [hide_urls_within(member) for member in data]
    return hide_urls(data) if type(data) is str else data


# For a field of a status.
HIDE_URLS = AfterValidator(hide_urls_within)


def hide_arguments(args: dict[str, Any], secrets: Collection[SecretPath]) -> dict[str, Any]:
    """A job's arguments as plain JSON to show.

    Args:
        args: As its message has them.
        secrets: Its `Arguments.secrets`, which find those that were sent as plain JSON.
    """
    try:
        shown: dict[str, Any] = _hide_at(without_types(mask_typed(args)), secrets)
    except (ValueError, TypeError, LookupError, AttributeError):
        # Where its secrets are cannot be told.
        return dict.fromkeys(without_types(args), MASK)
    return dict(hide_urls_within(shown))


def secrets_among(args: dict[str, Any], secrets: Collection[SecretPath]) -> Iterator[str]:
    """The texts of what `hide_arguments` masks, for arguments that could not be read into their secret types."""
    return _masked_texts(without_types(args), hide_arguments(args, secrets))


def _masked_texts(given: Any, shown: Any) -> Iterator[str]:
    if isinstance(given, dict | list):
        for place, member in given.items() if isinstance(given, dict) else enumerate(given):
            yield from _masked_texts(member, shown[place] if type(shown) is type(given) else shown)
    elif shown == MASK and given is not None:
        yield str(given)


def leads_to_secret(path: str, secrets: Collection[SecretPath]) -> bool:
    """`path` is an argument's name, perhaps with its fields after it: "login.password"."""
    names = path.split(".")
    return any(
        len(way) <= len(names) and all(step in (name, ANY) for step, name in zip(way, names, strict=False))
        for way in secrets
    )


def hide_in_body(body: bytes, secrets: Collection[SecretPath] = ()) -> bytes:
    """A message's body to show. One with nothing to hide stays byte for byte as it is."""
    if names := frozenset(_spelling(path[-1]) for path in secrets if path and path[0] == ANYWHERE):
        body = _hide_named_in_text(body.decode(errors="surrogateescape"), names).encode(errors="surrogateescape")
        secrets = [path for path in secrets if not path or path[0] != ANYWHERE]
    body = hide_secrets(body)
    if not (secrets or b"=" in body or b"?" in body or b"@" in body or b"\\u00" in body):
        return body
    try:
        given = with_exact_numbers(body, from_json(body))
        # A publisher may have put the arguments beside the job's name by mistake.
        beside = [_sparing_fields(path) for path in secrets]
        shown = hide_urls_within(_hide_at(given, [*beside, *(("args", *path) for path in secrets)]))
        return body if shown == given else write_json(shown)
    except (ValueError, RecursionError):
        return MASK.encode() if secrets else hide_urls(body.decode("latin-1")).encode("latin-1")


def _sparing_fields(path: SecretPath) -> SecretPath:
    is_of_others = len(path) == 1 and path[0].startswith(_EXCEPT)
    return [path[0] + other_than(Submission.model_fields).removeprefix(_EXCEPT)] if is_of_others else path


def secrets_named(body: bytes, secrets: Collection[SecretPath]) -> Iterator[str]:
    """The texts of what `hide_in_body` masks in a JSON body."""
    with suppress(ValueError):
        yield from _masked_texts(from_json(body), from_json(hide_in_body(body, secrets)))


def _spelling(name: str) -> str:
    return re.sub("[-_]", "", name.casefold())


def _hide_named_in_text(text: str, names: frozenset[str]) -> str:
    try:
        given = from_json(text) if text.lstrip().startswith(("{", "[")) else None
    except (ValueError, TypeError):
        given = None
    if given is None:
        # Where such a field ends, in XML, a form or broken JSON, cannot be told.
        name = "|".join(map(re.escape, names))
        field = rf"""(?<![a-z])(?:{name})["'\\\s]{{0,9}}[=:>]|[<:"'](?:{name})["'\s]"""
        return MASK if re.search(field, _spelling(text)) else text
    try:
        given = with_exact_numbers(text.encode(), given)
        return text if (shown := _hide_named(given, names)) == given else write_json(shown).decode()
    except RecursionError:
        return MASK


def _hide_named(data: Any, names: frozenset[str]) -> Any:
    if isinstance(data, dict):
        return {name: MASK if _spelling(name) in names else _hide_named(each, names) for name, each in data.items()}
    if isinstance(data, list):
        return [_hide_named(member, names) for member in data]
    return _hide_named_in_text(data, names) if type(data) is str else data


def _hide_at(data: Any, paths: Collection[SecretPath]) -> Any:
    if not paths or data is None:
        return data
    # A value of another shape than the annotation's may be the secret in the wrong place.
    if not all(paths) or not isinstance(data, dict | list):
        return MASK
    if isinstance(data, list):
        inner = [path[1:] if path[0] == ANY else path for path in paths]
        return [_hide_at(member, inner) for member in data]
    return {
        name: member if name == TYPES else _hide_at(member, [path[1:] for path in paths if _leads_to(path[0], name)])
        for name, member in data.items()
    }


def _leads_to(step: str, name: str) -> bool:
    return f"/{name}/" not in step if step.startswith(_EXCEPT) else step in (name, ANY)


def _forms_of(secret: str) -> tuple[str, ...]:
    raw = secret.encode(errors="backslashreplace")
    escaped = repr(secret)[1:-1], repr(raw)[2:-1], write_json(raw.decode()).decode()[1:-1]
    return secret, quote(raw), quote(raw, safe=""), quote_plus(raw), json.dumps(secret)[1:-1], *escaped
