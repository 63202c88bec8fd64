"""A job's `args` table as the signature that a Python job would have."""

from inspect import Parameter, Signature
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from inturn.app.context import Context
from inturn.declarative.errors import at
from inturn.declarative.schema import TYPES, Argument


class _AnyName(Parameter):
    """Callers may well name an argument "from" or "device-id", which Python's own parameters refuse."""

    def __init__(self, name: str, annotation: Any, default: Any = Parameter.empty) -> None:
        super().__init__("unnamed", Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
        self._given_name = name

    @property
    def name(self) -> str:
        return self._given_name


def signature_of(arguments: dict[str, Argument], key: str) -> Signature:
    parameters = [Parameter("_inturn_context", Parameter.POSITIONAL_ONLY, annotation=Context)]
    for name, argument in arguments.items():
        with at(f"{key}.{name}"):
            parameters.append(_parameter(name, argument))
    with at(key):
        return Signature(parameters)


def _parameter(name: str, argument: Argument) -> Parameter:
    annotation: Any = TYPES[argument.type]
    if argument.choices:
        literal: Any = Literal
        annotation = literal[tuple(_checked(annotation, choice, "A choice") for choice in argument.choices)]
    default: Any = Parameter.empty
    if argument.default is not None:
        default = _checked(annotation, argument.default, "The default")
    elif argument.optional:
        annotation, default = annotation | None, None
    return _AnyName(name, annotation, default)


def _checked(annotation: Any, value: Any, what: str) -> Any:
    try:
        return TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        raise ValueError(f"{what} does not fit: {error.errors()[0]['msg']}.") from None
