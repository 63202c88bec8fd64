"""From a function's annotations to the checking of its arguments and the keeping of its result."""

import inspect
import sys
from collections.abc import Callable
from types import NoneType, SimpleNamespace
from typing import Annotated, Any, NotRequired, get_origin, get_type_hints

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    with_config,
)
from pydantic.fields import FieldInfo
from pydantic_core import from_json, to_json
from typing_extensions import TypedDict

from inturn.app.context import Context
from inturn.app.errors import Fail
from inturn.app.job_results import result_json
from inturn.app.secret_paths import misspelt_paths, secret_paths
from inturn.app.stored_values import TYPED, Misfit, StoredValue
from inturn.wire.bodies import check_depth, may_be_too_deep, read_object
from inturn.wire.errors import InvalidRequest, explain
from inturn.wire.fields import whole_number_as_text
from inturn.wire.limits import MAX_RESULT
from inturn.wire.masking import ANY, hide_in_text, secrets_among
from inturn.wire.values.classes import classes_in, nodes_of
from inturn.wire.values.describing import Uncarried
from inturn.wire.values.numbers import with_exact_numbers, with_floats
from inturn.wire.values.packing import TYPES, without_types
from inturn.wire.values.restoring import Restorer
from inturn.wire.values.scalars import ENCODED

_NOTHING = "[null]"


class Arguments:
    def __init__(self, function: Callable[..., Any], job: str) -> None:
        parameters = parameters_of(function)
        self.takes_context = bool(parameters) and _is_context(function, parameters[0])
        self._job = job
        fields: dict[str, Any] = {}
        open_ended = has_secret_extras = False
        for parameter in parameters[self.takes_context :]:
            if parameter.kind is parameter.VAR_KEYWORD:
                # Its annotation is never evaluated, as such arguments are not validated.
                open_ended, has_secret_extras = True, "Secret" in str(parameter.annotation)
            elif parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise TypeError(f'Job "{job}" gets its arguments by name, so "{parameter}" cannot be filled.')
            else:
                fields[parameter.name] = _field(resolved(function, parameter.annotation), parameter.default)
        self.names = list(fields)
        self.positional = [
            each.name for each in parameters[self.takes_context :] if each.kind is each.POSITIONAL_OR_KEYWORD
        ]
        make_model: Any = TypedDict
        model = with_config(ConfigDict(extra="allow" if open_ended else "forbid"))(make_model(f"{job}_args", fields))
        try:
            self.adapter: TypeAdapter[dict[str, Any]] = TypeAdapter(model)
            self._validate = self.adapter.validator.validate_python
        except PydanticUserError as error:
            raise TypeError(f'An argument of job "{job}" has a type that JSON cannot carry: {error}') from error
        schema = self.adapter.core_schema
        self._restorer = Restorer(classes_in(schema), foreign=True)
        secrets = (*secret_paths(schema), *misspelt_paths(schema, open_ended=open_ended))
        self.secrets = ((ANY,),) if has_secret_extras else secrets
        self._takes_decimal = any(node.get("type") == "decimal" for node in nodes_of(schema))

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the job gets them, from the "args" of its message."""
        try:
            checked: dict[str, Any] = self._validate_typed(args) if TYPES in args else self._validate(args)
        except ValidationError as error:
            problem = explain(error, "argument", self.names)
            # A validator of the app's may have quoted one.
            why = hide_in_text(str(problem), secrets_among(args, self.secrets) if self.secrets else ())
            raise InvalidRequest(f'Job "{self._job}": {why}', f"args.{problem.field}") from None
        return checked

    def read(self, body: str) -> dict[str, Any]:
        try:
            args = from_json(body, cache_strings=False).get("args") or {}
            if not self._takes_decimal and TYPES not in args:
                checked: dict[str, Any] = self._validate(args)
                return checked
        except (ValueError, AttributeError, TypeError):
            # The long way says what is wrong.
            pass
        json = body.encode()
        fields = read_object(json)
        if self._takes_decimal:
            fields = with_exact_numbers(json, fields)
        checked = self.check(fields.get("args") or {})
        with_floats(checked)
        return checked

    def _validate_typed(self, args: dict[str, Any]) -> Any:
        """Each argument is tried as it was sent, and then as its JSON: a UUID will do for a `str`."""
        plain, shapes = without_types(args), args[TYPES]
        try:
            if type(shapes) is not dict:
                raise Uncarried("must be an object", TYPES)
            sent = self._restorer.restore(plain, shapes)
        except Uncarried as error:
            raise InvalidRequest(f'Job "{self._job}": Bad argument: {error}.', f"args.{error.field}") from None
        try:
            return self._validate(sent)
        except ValidationError as error:
            misfits = {problem["loc"][0] for problem in error.errors(include_input=False) if problem["loc"]}
        except (TypeError, AttributeError):
            # From a validator that expects JSON.
            misfits = set(plain)
        return self._validate(
            sent | {name: plain[name] for name in plain.keys() & misfits if _is_legible(shapes, name)}
        )


class StepResult:
    """A step's result goes through JSON even the first time, so that a replay gives nothing different."""

    def __init__(self, function: Callable[..., Any], step: str) -> None:
        self._step = step
        annotation = resolved(function, signature_of(function).return_annotation)
        self._returns_nothing = annotation in (Any, NoneType)
        try:
            self._stored = StoredValue(annotation)
        except PydanticUserError as error:
            raise TypeError(f'Step "{step}" returns a type that cannot be recorded as JSON: {error}') from error

    def keep(self, value: Any) -> tuple[str, Any]:
        """The text to store, and the value as a replay will read it."""
        text = self.write(value)
        return text, value if type(value) in self._stored.left_as_they_are else self.read(text)

    def write(self, value: Any) -> str:
        if value is None:
            return _NOTHING
        try:
            json = self._stored.write(value)
            if self._stored.secrets and not json.startswith(TYPED.encode()):
                # Plain text was returned for a secret. Stored with its type, it is masked in the archive.
                json = self._stored.write(self._stored.read(json.decode()))
            return _within_limits(b"[%b]" % json)
        except Uncarried as error:
            raise Fail(f"Its result cannot be serialised as JSON: {error}.") from None
        except Misfit as error:
            raise self._misfit(error) from None

    def read(self, text: str) -> Any:
        if self._returns_nothing and text == _NOTHING:
            return None
        try:
            return self._stored.read(text[1:-1])
        except Uncarried as error:
            raise Fail(f'The result of step "{self._step}" cannot be read: {error}.') from None
        except Misfit as error:
            raise self._misfit(error) from None

    def _misfit(self, error: Misfit) -> Fail:
        return Fail(f'The result of step "{self._step}" does not fit its return annotation. {error}')


def write_job_result(value: Any) -> str | None:
    if value is None:
        return None
    try:
        return _within_limits(result_json(value))
    except Uncarried as error:
        raise Fail(f"The job's result cannot be serialised as JSON: {error}.") from None


def _is_legible(shapes: dict[str, Any], name: str) -> bool:
    shape = to_json(shapes.get(name))
    return not any(to_json(kind) in shape for kind in ENCODED)


def _within_limits(json: bytes) -> str:
    if len(json) > MAX_RESULT:
        raise Fail(f"The result is too large: {len(json):,} bytes as JSON, and the limit is {MAX_RESULT:,}.")
    if may_be_too_deep(json):
        try:
            check_depth(read_object(b'{"result":%b}' % json))
        except InvalidRequest as error:
            raise Fail(f"The result cannot be kept. {error}") from None
    return json.decode()


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Python 3.14 evaluates annotations here, so one that names a type for the type checker alone is left as it is."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(signature_of(function).parameters.values())


def _is_context(function: Callable[..., Any], parameter: inspect.Parameter) -> bool:
    return (
        parameter.name == "ctx"
        or (get_origin(annotation := resolved(function, parameter.annotation)) or annotation) is Context
        or (parameter.name in ("context", "_ctx", "_") and parameter.annotation is parameter.empty)
    )


def resolved(function: Callable[..., Any], annotation: Any) -> Any:
    """One annotation at a time: the others may name types that exist only for the type checker."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"value": annotation})
    try:
        scope = getattr(inspect.unwrap(function), "__globals__", {})
        return get_type_hints(holder, scope, include_extras=True)["value"]
    except NameError as error:
        written = getattr(annotation, "__forward_arg__", annotation)
        raise TypeError(
            f'The annotation "{written}" of {function.__name__}() is needed at run time, but {error}. '
            "Define or import it at the top level of the module."
        ) from None


def _field(annotation: Any, default: Any) -> Any:
    if annotation in (str, str | None):
        annotation = Annotated[annotation, BeforeValidator(whole_number_as_text)]
    if default is inspect.Parameter.empty:
        return annotation
    if isinstance(default, FieldInfo):
        return Annotated[annotation, default]
    return NotRequired[Annotated[annotation, Field(default=default)]]
