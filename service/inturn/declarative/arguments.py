"""A job's `args` table as the signature that a Python job would have."""

import keyword
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from inturn.app.context import Context
from inturn.declarative.errors import at
from inturn.declarative.schema import TYPES, Argument


def signature_of(arguments: dict[str, Argument], key: str) -> Signature:
    parameters = [Parameter("ctx", Parameter.POSITIONAL_OR_KEYWORD, annotation=Context)]
    for name, argument in arguments.items():
        with at(f"{key}.{name}"):
            parameters.append(_parameter(name, argument))
    return Signature(parameters)


def parameter_name(name: str) -> str:
    """Callers may well name an argument "from" or "device-id", which Python cannot."""
    usable = name.isidentifier() and not keyword.iskeyword(name) and name != "ctx"
    return name if usable else f"argument_{name.encode().hex()}"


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
    if parameter_name(name) != name:
        annotation = Annotated[annotation, Field(alias=name)]
    return Parameter(parameter_name(name), Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _checked(annotation: Any, value: Any, what: str) -> Any:
    try:
        return TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        raise ValueError(f"{what} does not fit: {error.errors()[0]['msg']}.") from None
