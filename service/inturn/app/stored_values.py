"""A value that is stored as JSON and read back by the same app: a step's result, an item or a cursor.

If the annotation alone brings the value back exactly, only its data is stored. Otherwise it is stored as
{"$types": {"value": shape}, "value": data}, with "fits": true if the annotation comes close enough to
stand in for a class that a deploy has renamed, or "misfit": true if it is still to be checked against the annotation.
"""

from collections import deque
from contextlib import suppress
from functools import cached_property
from types import GenericAlias
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from inturn.app.secret_paths import secret_paths
from inturn.wire.errors import explain
from inturn.wire.values.classes import classes_in, members_of
from inturn.wire.values.describing import Describer, Opaque, Uncarried, are_same
from inturn.wire.values.numbers import is_json
from inturn.wire.values.packing import TYPES
from inturn.wire.values.restoring import Restorer

TYPED = f'{{"{TYPES}":'

_EXACT = ConfigDict(ser_json_inf_nan="constants", ser_json_bytes="base64", val_json_bytes="base64")
_TYPED = TYPED.encode()
_EVERY_TYPE = frozenset((str, int, float, bool, list, dict, type(None)))


class Misfit(ValueError):
    """The value is not what its annotation says."""


class StoredValue:
    def __init__(self, annotation: Any, *, public: bool = False) -> None:
        """Raises PydanticUserError for an annotation that JSON cannot carry."""
        # In a tuple, because a config cannot be given for a model itself.
        boxed: Any = GenericAlias(tuple, (annotation,))
        self._adapter: TypeAdapter[tuple[Any]] = TypeAdapter(boxed, config=_EXACT)
        # Taken now, as that raises if a class has a field whose type is not defined.
        self._from_json = self._adapter.validator.validate_json
        self._restorer = Restorer(classes_in(self._adapter.core_schema))
        self._open_records = {
            cls: [member.name for member in members]
            for cls in self._restorer.expected
            if (members := members_of(cls)) and not any(member.excluded for member in members)
        }
        self._public = public
        self._unchecked = _types_left_as_they_are(annotation)
        # These cannot change, so they need not be read back.
        self.left_as_they_are = self._unchecked - {list, dict}

    @cached_property
    def secrets(self) -> tuple[tuple[str, ...], ...]:
        """Where the annotation puts secrets in what is stored, in either form."""
        ways = [path[1:] for path in secret_paths(self._adapter.core_schema)]
        return (*ways, *(("value", *way) for way in ways))

    def write(self, value: Any, *, or_misfit: bool = False) -> bytes:
        """Raises Uncarried or Misfit. With `or_misfit` only reading raises Misfit, so one bad item fails alone."""
        if is_json(value):
            try:
                json = to_json(value)
                if (type(value) in self._unchecked or self._reads_as(json, value)) and not json.startswith(_TYPED):
                    return json
            except ValueError:
                pass
        elif flat := self._write_row(value) if type(value) is tuple else self._write_flat_record(value):
            return flat
        try:
            return self._write_other(value, may_convert=True)
        except Misfit:
            if not or_misfit:
                raise
        data, shape = Describer(public=self._public, reparsed=True).describe(value)
        return to_json(data if shape is None else {TYPES: {"value": shape}, "value": data, "misfit": True})

    def read(self, text: str) -> Any:
        """Raises Uncarried or Misfit."""
        if not text.startswith(TYPED):
            return self._validate(f"[{text}]")
        stored = from_json(text)
        try:
            value = self._restorer.restore(stored["value"], stored[TYPES]["value"])
            return self._converted(value) if stored.get("misfit") else value
        except Uncarried:
            if not stored.get("fits"):
                raise
        return self._validate(b"[%b]" % to_json(stored["value"]))

    def _reads_as(self, json: bytes, value: Any) -> bool:
        back = self._validate(b"[%b]" % json)
        if is_json(back):
            return bool(back == value)
        # Plain data where the annotation wants a class is for the annotation to convert.
        return not self._fits(value)

    def _write_row(self, value: tuple[Any, ...]) -> bytes | None:
        """A shortcut for a database's row, a tuple of plain values. It takes a fifth of the time."""
        members = list(value)
        try:
            json = to_json(members) if is_json(members) else b""
            back: Any = self._validate(b"[%b]" % json) if json else None
            return json if type(back) is tuple and is_json(again := list(back)) and to_json(again) == json else None
        except Exception:
            return None

    def _write_flat_record(self, value: Any) -> bytes | None:
        """A shortcut for the commonest item, a model or dataclass of plain fields. It halves what one costs."""
        fields = getattr(value, "__dict__", None)
        if type(value) not in self._open_records or list(fields or ()) != self._open_records[type(value)]:
            return None
        try:
            json = to_json(fields) if is_json(fields) else b""
            back: Any = self._validate(b"[%b]" % json) if json else None
        except Exception:
            return None
        if type(back) is not type(value) or back.__dict__ != fields or not is_json(back.__dict__):
            return None
        if isinstance(value, BaseModel) and (
            value.__pydantic_private__ or value.__pydantic_extra__ or value.model_fields_set != back.model_fields_set
        ):
            return None
        return json

    def _write_other(self, value: Any, *, may_convert: bool) -> bytes:
        describer = Describer(public=self._public, reparsed=True)
        try:
            data, shape = describer.describe(value)
        except Opaque as error:
            return self._write_by_annotation(value, error, may_convert=may_convert)
        json, back = to_json(data), None
        is_bare = not describer.has_secret and not json.startswith(_TYPED)
        # A validator may raise anything at data that it does not expect.
        with suppress(Exception):
            back = self._validate(b"[%b]" % json)
            again, its_shape = Describer(reparsed=True).describe(back)
            if is_bare and its_shape == shape and to_json(again) == json:
                return json
        # From here on a copy, since describing has used up any iterator in the value.
        copy = self._restorer.restore(data, shape)
        if may_convert and not self._fits(copy):
            if shape is None and back is not None and is_bare:
                return json
            return self._write_other(self._converted(copy), may_convert=False)
        stored = {TYPES: {"value": shape}, "value": data}
        with suppress(Uncarried):
            if type(back) is type(copy) and self._restorer.expected and are_same(back, copy):
                stored["fits"] = True
        return to_json(stored)

    def _write_by_annotation(self, value: Any, error: Opaque, *, may_convert: bool) -> bytes:
        """The annotation may bring a serializer, or turn the object into something else."""
        with suppress(Exception):
            json = self._dump(value)
            if are_same(self._validate(json), value):
                return json[1:-1]
        if may_convert and not self._fits(value):
            with suppress(Misfit):
                return self._write_other(self._converted(value), may_convert=False)
        raise error

    def _fits(self, value: Any) -> bool:
        try:
            checked = self._adapter.validator.validate_python((value,), strict=True)[0]
        except (ValueError, TypeError, AttributeError):
            return False
        return _was_instance(value, checked)

    def _converted(self, value: Any) -> Any:
        """Such as a dict where the annotation is a model, or a UUID where it is `str`."""
        try:
            return self._adapter.validator.validate_python((value,))[0]
        except ValidationError as error:
            misfit = _misfit(error)
        except (TypeError, AttributeError) as error:
            misfit = Misfit(f"A validator raised {type(error).__name__}.")
        with suppress(ValueError, TypeError):
            json = self._dump(value)
            # Bytes would arrive as base64, and a secret as asterisks.
            describer = Describer(comparing=True)
            if b'"binary"' not in to_json(describer.describe(value)[1]) and not describer.has_secret:
                return self._validate(json)
        raise misfit

    def _dump(self, value: Any) -> bytes:
        return self._adapter.serializer.to_json((value,), warnings=False, by_alias=True, round_trip=True)

    def _validate(self, boxed: str | bytes) -> Any:
        try:
            return self._from_json(boxed)[0]
        except ValidationError as error:
            raise _misfit(error) from None


def _was_instance(value: Any, checked: Any) -> bool:
    """Even strict validation makes a model of a dict."""
    if value is checked or not isinstance(value, type(checked)):
        return value is checked
    if isinstance(checked, dict):
        return all(key in value and _was_instance(value[key], member) for key, member in checked.items())
    return not isinstance(checked, list | tuple | deque) or all(map(_was_instance, value, checked))


def _misfit(error: ValidationError) -> Misfit:
    return Misfit(str(explain(error, "field")).replace('"0.', '"').replace('field "0"', "value"))


def _types_left_as_they_are(annotation: Any) -> frozenset[Any]:
    """Plain JSON of these types needs no trial reading, which more than halves the cost of the commonest values."""
    if annotation is Any:
        return _EVERY_TYPE
    loose: list[Any] = [str, int, float, bool, list, dict, list[Any], dict[str, Any]]
    return frozenset([getattr(annotation, "__origin__", annotation)] if annotation in loose else [])
