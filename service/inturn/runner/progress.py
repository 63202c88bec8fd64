"""What a job's code tells with `ctx.progress`: a text for status, and checkpoints that outlive the attempt."""

from collections.abc import Callable
from threading import get_ident
from typing import Any

from inturn.app.errors import Fail
from inturn.app.secret_values import without_secrets
from inturn.app.stored_values import StoredValue
from inturn.runner.context import RunnerContext
from inturn.runner.records import CHECKPOINT
from inturn.runner.run import Run
from inturn.wire.limits import MAX_CHECKPOINT_BYTES, MAX_PROGRESS_CHARS
from inturn.wire.values.describing import Uncarried

# A loop may save a checkpoint at every turn, and each that is stored costs a commit.
_SAVE_SECONDS = 0.1
_ANY = StoredValue(Any)


def record_name(step: str) -> str:
    # Status lists the records whose names have a "#" as steps.
    return CHECKPOINT + step.replace("#", " ")


def read_checkpoint(run: Run, step: str) -> Any:
    record = run.records.get(record_name(step))
    return record and _ANY.read(record[2])


class Progress:
    """`update` may be called in any thread. `save` makes the run's notes durable, and calls back when they are."""

    def __init__(
        self, shared: RunnerContext, current_run: Callable[[], Run], save: Callable[[Callable[[], None]], None]
    ) -> None:
        self.texts: dict[str, str] = {}
        """By step, for those that are under way."""
        self._shared = shared
        self._current_run = current_run
        self._save = save
        self._unnoted: set[str] = set()
        self._is_scheduled = self._has_unsaved = False
        self._saving: Run | None = None

    @property
    def text(self) -> str | None:
        return ", ".join(list(self.texts.values()))[:MAX_PROGRESS_CHARS] or None

    def update(self, step: str, text: object, checkpoint: Any, on_change: Callable[[], None]) -> None:
        if checkpoint is not None:
            name = record_name(step)
            self._current_run().records[name] = ("checkpoint", self._shared.clock(), _written(checkpoint))
            self._unnoted.add(name)
        if text is not None:
            self.texts[step] = without_secrets(str(text))[:MAX_PROGRESS_CHARS].encode(errors="replace").decode()
        if get_ident() == self._shared.loop_thread:
            self._note(on_change)
        elif not self._is_scheduled:
            self._is_scheduled = True
            self._shared.loop.call_soon_threadsafe(self._note, on_change, context=self._shared.empty_variables)

    def attempt_ended(self, step: str, *, is_last: bool) -> None:
        self.texts.pop(step, None)
        if is_last and (name := record_name(step)) in (run := self._current_run()).records:
            run.forget([name])

    def _note(self, on_change: Callable[[], None]) -> None:
        self._is_scheduled, run = False, self._current_run()
        while self._unnoted:
            if (name := self._unnoted.pop()) in run.records:
                run.note_again(name)
                self._has_unsaved = True
        on_change()
        if self._saving is not run:
            self._save_if_needed()

    def _save_if_needed(self) -> None:
        self._saving = self._current_run() if self._has_unsaved else None
        if self._has_unsaved:
            self._has_unsaved = False
            self._save(self._saved)

    def _saved(self) -> None:
        self._shared.hooks.call_later(_SAVE_SECONDS, self._save_if_needed, context=self._shared.empty_variables)


def _written(checkpoint: Any) -> str:
    try:
        json = _ANY.write(checkpoint)
    except Uncarried as error:
        raise Fail(f"The checkpoint cannot be serialised as JSON: {error}.") from None
    if len(json) > MAX_CHECKPOINT_BYTES:
        raise Fail(f"The checkpoint takes {len(json):,} bytes as JSON, and the limit is {MAX_CHECKPOINT_BYTES:,}.")
    return json.decode()
