"""Reading a job's JSON result as the type that the job is annotated to return."""

from collections.abc import Callable
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from inturn.app.codecs import resolved, signature_of
from inturn.app.job_results import result_json
from inturn.wire.errors import InturnError
from inturn.wire.values.numbers import write_json


class TypedResult:
    def __init__(self, function: Callable[..., Any], job: str) -> None:
        self._job = job
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(resolved(function, signature_of(function).return_annotation))
        except PydanticUserError as error:
            raise TypeError(f'Job "{job}" returns a type that cannot be read from JSON: {error}') from error

    def read(self, result: Any) -> Any:
        json = write_json(result)
        try:
            value = self._adapter.validate_json(json, by_alias=True, by_name=True)
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
            raise self._misfit(f"{'.'.join(map(str, ('result', *problem['loc'])))}: {problem['msg']}") from None
        if _differs(from_json(json), from_json(result_json(value))):
            raise self._misfit("Reading it changes a value, as a validator or an alias for output alone can")
        return value

    def _misfit(self, cause: str) -> InturnError:
        return InturnError(
            f'Job "{self._job}" succeeded, but its result does not fit its return annotation. {cause}. '
            "outcome() gives the result as JSON."
        )


def _differs(sent: Any, read: Any) -> bool:
    """Fields that only one side has do not count, so that a deploy can add or remove one."""
    if isinstance(sent, dict) and isinstance(read, dict):
        return any(_differs(sent[name], read[name]) for name in sent.keys() & read.keys())
    if isinstance(sent, list) and isinstance(read, list) and len(sent) == len(read):
        # A set's members come in any order.
        return any(map(_differs, sent, read)) and sorted(map(to_json, sent)) != sorted(map(to_json, read))
    return bool(sent != read)
