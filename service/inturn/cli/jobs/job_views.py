"""A job and a key, as an operator reads them."""

import shlex
from collections.abc import Sequence

from inturn.cli.common.output import as_json, counted, plain, print_table, say, when
from inturn.wire.history import ArchivedJob
from inturn.wire.near_keys import did_you_mean_key
from inturn.wire.status import FINAL_STATES, JobStatus, KeyStatus, StepStatus

_DETAIL_CHARS = 120
_LISTED = 20


def show_job(job: JobStatus) -> None:
    say(plain(f'Job "{job.id}" of key "{job.key}": {_state_of(job)}'))
    _show_facts(job)


def show_key(key: KeyStatus, *, everything: bool) -> None:
    paused = ", and paused" if key.paused and key.state != "paused" else ""
    say(plain(f'Key "{key.key}" is {key.state}{paused} (partition {key.partition}).'))
    if not (key.known or key.unread):
        say(plain(unknown_key(key)))
    if key.reason and not key.queued_count:
        say(plain(f"Why: {key.reason}."))
    if cause := key.paused_by:
        say()
        say(plain(f'Job "{cause.id}" paused it: {cause.state}'))
        _show_facts(cause)
    if job := key.running:
        say()
        say(plain(f'Job "{job.id}" holds it: {_state_of(job)}'))
        _show_facts(job)
    if key.values:
        say("\nState:")
        values = [(name, shortened(as_json(each.value)), when(each.expires)) for name, each in key.values.items()]
        _show_list(("name", "value", "expires"), values, len(values), everything)
    if key.queued_count:
        say()
        say(plain(f"{key.queued_count:,} queued. Why: {key.reason}."))
        rows = [(each.id, each.job, when(each.due), args_of(each)) for each in key.queued]
        _show_list(("id", "job", "queued since", "arguments"), rows, key.queued_count, everything)
    if key.scheduled_count:
        say(f"\n{key.scheduled_count:,} delayed:")
        rows = [(each.id, each.job, when(each.due), args_of(each)) for each in key.scheduled]
        _show_list(("id", "job", "due", "arguments"), rows, key.scheduled_count, everything)
    if key.finished:
        say("\nEnded, latest first:")
        ended = [
            (each.id, each.job, each.state, moment_of(each), args_of(each), detail_of(each)) for each in key.finished
        ]
        _show_list(
            ("id", "job", "state", "when", "arguments", "detail"), ended, key.finished_count or len(ended), everything
        )
    if key.unread:
        say("\nMore of its jobs may be in the broker's backlog, which its partition has not read yet.")


def unknown_key(key: KeyStatus) -> str:
    return f'Key "{key.key}" is unknown: it has no job, and none of its jobs ended lately.{did_you_mean_key(key.near)}'


def args_of(job: JobStatus, *, whole: bool = False) -> str | None:
    """As `inturn submit` takes them."""
    given = (job.args or {}).items()
    words = [f"{name}={value}" if isinstance(value, str) else f"{name}:={as_json(value)}" for name, value in given]
    text = shlex.join(words)
    if omitted := (job.args_count or 0) - len(words):
        text = f"{text} ({omitted:,} too long to show: {', '.join(job.omitted_args)})".lstrip()
    return (text if whole else shortened(text)) or None


def moment_of(job: JobStatus) -> str | None:
    return when(job.since or job.due)


def detail_of(job: JobStatus) -> str | None:
    """The gist, for one line of a table."""
    if job.diverged:
        return shortened(job.error or "")
    parts = [
        _retry_of(job),
        job.step and f"step {job.step}",
        job.attempt and f"attempt {job.attempt}",
        job.progress,
        job.worker and f"on {job.worker}",
        job.error or job.reason,
        None if job.result is None else as_json(job.result),
        job.omitted_result_chars and f"a result of {job.omitted_result_chars:,} characters",
    ]
    return shortened(", ".join(part for part in parts if part)) or None


def shortened(text: str) -> str:
    return text if len(text) <= _DETAIL_CHARS else text[: _DETAIL_CHARS - 3] + "..."


def _retry_of(job: JobStatus) -> str | None:
    """The submitter did not ask for this run."""
    return f"retry {job.retries} by an operator" if isinstance(job, ArchivedJob) and job.retries else None


def _state_of(job: JobStatus) -> str:
    return job.state + (", diverged" if job.diverged else "") + (", being cancelled" if job.cancelling else "")


def _show_facts(job: JobStatus) -> None:
    facts = {
        "Job": job.job,
        "Arguments": args_of(job, whole=True),
        "Meta": job.meta and as_json(job.meta),
        "Tenant": job.tenant,
        "Priority": job.priority,
        "Submitter": job.submitter,
        "Retry": _retry_of(job),
        "Step": job.step,
        "Progress": job.progress,
        "Attempt": job.attempt,
        "Worker": job.worker,
        "Why": job.reason,
        "Due": None if job.started else when(job.due),
        "Started": when(job.started),
        "Ended" if job.state in FINAL_STATES else "Since": when(job.since),
        "Next try" if job.state == "retrying" else "Until": when(job.until),
        "Error" if job.state in FINAL_STATES else "Last error": job.error,
        "Mismatch": job.mismatch,
        "Parent": job.parent and f'"{job.parent.id}" of key "{job.parent.key}"',
        "Children": job.children and f"{job.children.count:,}, of which {job.children.unfinished:,} have not ended",
        "Result": None if job.result is None else as_json(job.result),
        "Details": "no longer kept" if job.forgotten else None,
    }
    print_table((), [(name, value) for name, value in facts.items() if value is not None], indent=2)
    if job.diverged:
        say()
        print_table((), _ways_out(job), indent=2)
    if job.children and job.children.waiting_for:
        say()
        rows = [(each.key, each.id) for each in job.children.waiting_for]
        _show_list(("child's key", "id"), rows, job.children.unfinished, everything=False)
    if job.steps:
        say()
        if earlier := (job.step_count or 0) - len(job.steps):
            say(f"  After {counted(earlier, 'earlier step')}:")
        steps = [(each.step, _step_state(each), when(each.at)) for each in job.steps]
        print_table(("step", "state", "at"), steps, indent=2)


def _step_state(step: StepStatus) -> str:
    # Only the archive has a step's result.
    result = getattr(step, "result", None)
    return ": ".join(filter(None, (step.state, step.error, None if result is None else shortened(as_json(result)))))


def _ways_out(job: JobStatus) -> list[tuple[str, str]]:
    # After "--", a key that starts with a dash is no option.
    words = ["--", job.key, job.id] if "-" in (job.key[0], job.id[0]) else [job.key, job.id]
    named = shlex.join(words)
    return [
        ("Replay it now", f"inturn retry {named}"),
        ("Accept the mismatch", f"inturn retry --accept {shlex.quote(f'--mismatch={job.mismatch}')} {named}"),
        ("End it with no cleanup", f"inturn cancel --force {named}"),
    ]


def _show_list(headings: Sequence[str], rows: Sequence[Sequence[object]], total: int, everything: bool) -> None:
    shown = rows if everything else rows[:_LISTED]
    print_table(headings, shown, indent=2)
    if total > len(shown):
        say(f"  and {total - len(shown):,} more")
