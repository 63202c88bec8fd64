"""The results of a job and of its steps, without the secrets that only its partition can tell."""

from collections.abc import Collection, Sequence

from inturn.wire.labels import write_labels
from inturn.wire.limits import ARCHIVED_STEP_RESULT_CHARS
from inturn.wire.masking import SecretPath, hide_arguments, hide_in_json, json_or_mask, secrets_among
from inturn.wire.scratch import Text
from inturn.wire.submission import Job, arguments_of
from inturn.wire.values.packing import MASK, TYPES

_TYPED = f'[{{"{TYPES}":'
# Looking for more would hold up the partition, so the results of such a job are masked whole.
_MOST_SECRETS = 100


def archived_results(
    job: Job, paths: Collection[SecretPath], result: str | None, steps: Sequence[tuple[str, Text]]
) -> tuple[str | None, dict[str, str | int]]:
    """The job's result, and by step the JSON of its result, or its length if the later ones have left it no room.

    A device may echo a password, so the secrets among the arguments and the steps' results are looked for in all.

    Args:
        paths: Where the job's annotations put secrets.
        steps: Each with its result as the runner stores it, in a list of one.
    """
    secrets = set(secrets_among(arguments_of(job), paths)) if paths or TYPES in str(job.body) else set()
    results: dict[str, str | int] = {step: len(stored) - len("[]") for step, stored in steps}
    room = ARCHIVED_STEP_RESULT_CHARS
    for step, stored in reversed(steps):
        if len(stored) <= room:
            text, room = str(stored), room - len(stored)
            results[step] = _untyped(text, secrets) if text.startswith(_TYPED) else text[1:-1]
    if len(secrets) > _MOST_SECRETS:
        return result and write_labels(MASK), dict.fromkeys(results, write_labels(MASK))
    if secrets:
        kept = {step: text for step, text in results.items() if isinstance(text, str)}
        own, *of_steps = hide_in_json([result or "null", *kept.values()], secrets)
        return result and own, results | dict(zip(kept, of_steps, strict=True))
    return result, results


def _untyped(text: str, secrets: set[str]) -> str:
    if not isinstance(typed := json_or_mask(text[1:-1]), dict):
        return write_labels(MASK)
    secrets.update(secrets_among(typed, ()))
    return write_labels(hide_arguments(typed, ()).get("value"))
