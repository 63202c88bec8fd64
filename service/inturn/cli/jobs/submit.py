"""`inturn submit`."""

import os
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from inturn.broker import BrokerRefused
from inturn.cli.common.arguments import read_json_object, split_words
from inturn.cli.common.exits import CommandError, Exit
from inturn.cli.common.output import as_json, note, plain, print_json, print_submission, say
from inturn.cli.common.target import DEFAULT_TARGET, Target, bad_input, no_worker
from inturn.cli.jobs.known_jobs import KnownJobs
from inturn.cli.jobs.submit_file import JobFile, submit_file
from inturn.client import Client
from inturn.dev.running import running_devs
from inturn.wire.ended import JobEnded
from inturn.wire.fields import checked_priority
from inturn.wire.times import to_deadline, to_instant, to_millis, to_seconds

FromFile = Parameter(group="From a file")


async def submit(
    *words: Annotated[str, Parameter(name="JOB KEY ARGUMENTS")],
    key: str | None = None,
    args: str | None = None,
    id: str | None = None,
    delay: str | None = None,
    at: str | None = None,
    expires: str | None = None,
    urgent: bool = False,
    replace: bool = False,
    debounce: str | None = None,
    priority: str | None = None,
    tenant: str | None = None,
    meta: str | None = None,
    wait: bool = False,
    timeout: str | None = None,
    dry_run: bool = False,
    file: Annotated[Path | None, FromFile] = None,
    key_column: Annotated[str | None, FromFile] = None,
    ignore_column: Annotated[list[str] | None, FromFile] = None,
    encoding: Annotated[str | None, FromFile] = None,
    from_row: Annotated[int | None, FromFile] = None,
    target: Target = DEFAULT_TARGET,
) -> Exit:
    """Submit one job, or a file of jobs.

    ```
    inturn submit upgrade sw-17 version=2.10 --wait
    inturn submit upgrade --file devices.csv version=2.10
    ```

    Job names are checked against the running workers. If --app names the app's code, arguments are checked too.
    A file is checked whole before anything is sent, and the options fill in what its rows leave out.

    Args:
        words: The job's name, its key, and arguments as `name=text`, `name:=JSON` or one JSON object.
        key: The key, if it is not the second word.
        args: The arguments as one JSON object.
        id: The same id again runs nothing. For a file, a row's id is this, "-" and the row's number.
        delay: Start after this long, such as 2m.
        at: Start at this time, with its UTC offset.
        expires: Do not start after this time, or this long after the job is due.
        urgent: Go next, without interrupting the key's running job.
        replace: Take the place of the job with this id, or run after it if it has begun or ended.
        debounce: Run this long after the last such submit of this job and key, with that one's arguments.
        priority: low, normal or high. It decides which key gets a free slot, and never reorders a key.
        tenant: Whose job it is. Tenants take turns at free slots.
        meta: Your own notes as one JSON object, which the job's status shows.
        wait: Wait for the outcome, and exit with 1 unless it is a success.
        timeout: With --wait, stop waiting after this long. The job goes on.
        dry_run: Check, print what would be sent, and send nothing.
        file: CSV, JSON Lines or a JSON array.
        key_column: The column that holds the keys, if its heading does not say so.
        ignore_column: A column to leave out, such as remarks. Give it again for each one.
        encoding: The file's encoding, such as cp1252. By default UTF-8.
        from_row: Pass over the rows above this one, to finish a send that was interrupted.
    """
    names, arguments = split_words(words, 1 if file or key is not None else 2)
    arguments = (read_json_object(args) if args else {}) | arguments
    job, key = next(iter(names), None), names[1] if len(names) > 1 else key
    options = _checked_options(delay, at, debounce, expires, urgent, replace)
    with bad_input("--priority"):
        labels = {"priority": checked_priority(priority), "tenant": tenant, "meta": meta and read_json_object(meta)}
    options |= {name: value for name, value in labels.items() if value}
    with bad_input("--timeout"):
        wait_seconds = None if timeout is None else to_seconds(timeout)
    if timeout is not None and not wait:
        raise CommandError("--timeout goes with --wait.")
    if file and key is not None:
        raise CommandError("With --file the keys come from the file. To name their column, use --key-column.")
    if not file and (key_column or ignore_column or encoding or from_row):
        raise CommandError("--key-column, --ignore-column, --encoding and --from-row go with --file.")
    if not file and (job is None or key is None):
        raise CommandError("Name a job and a key, as in `inturn submit upgrade sw-17 version=2`, or give --file.")

    async with AsyncExitStack() as stack:
        client, known_jobs = await _reach(stack, target, dry_run=dry_run, wait=wait)
        if job:
            known_jobs.check_name(job)
        if file:
            source = JobFile(
                file,
                job,
                arguments,
                options,
                id,
                key_column,
                encoding or "utf-8-sig",
                known_jobs,
                from_row or 1,
                ignore_column or (),
            )
            return await submit_file(source, client, wait=wait, wait_seconds=wait_seconds, json=target.json)
        fields = {"job": job, "key": key, "args": arguments, **options} | ({"id": id} if id else {})
        known_jobs.check(fields)
        if client is None:
            print_submission(fields)
            return Exit.OK
        return await _submit_one(client, fields, wait=wait, wait_seconds=wait_seconds, json=target.json)


def _checked_options(
    delay: str | None, at: str | None, debounce: str | None, expires: str | None, urgent: bool, replace: bool
) -> dict[str, Any]:
    if delay is not None and at is not None:
        raise CommandError("Give --delay or --at, not both.")
    options: dict[str, Any] = {}
    for name, value, read in (
        ("delay", delay, to_millis),
        ("at", at, to_instant),
        ("debounce", debounce, to_millis),
        ("expires", expires, lambda text: to_deadline(text, 0)),
    ):
        if value is not None:
            with bad_input(f"--{name}"):
                read(value)
            options[name] = value
    return options | {name: True for name, given in (("urgent", urgent), ("replace", replace)) if given}


async def _reach(
    stack: AsyncExitStack, target: Target, *, dry_run: bool, wait: bool
) -> tuple[Client | None, KnownJobs]:
    """A client unless this is a dry run, which goes to the broker only to learn the jobs' names."""
    if dry_run and not (target.app or os.environ.get("INTURN_APP") or running_devs()):
        note("With no --app, job names and arguments are not checked.")
        return None, KnownJobs.of("unnamed", None, ())
    place = target.resolve()
    if dry_run and place.code:
        return None, KnownJobs.of(place.name, place.code, ())
    client = await stack.enter_async_context(place.connect(needs_worker=False))
    try:
        workers = await client.workers()
    except BrokerRefused as refusal:
        if wait:
            raise BrokerRefused(f"--wait needs a client's account, so nothing was sent. {refusal}") from None
        if not place.code:
            note("This account may not ask the workers anything, so job names are not checked.")
        return None if dry_run else client, KnownJobs.of(place.name, place.code, ())
    if not workers:
        if wait:
            raise no_worker(place.name)
        unchecked = "" if place.code else " Their names cannot be checked now."
        note(f'No worker of app "{place.name}" is running, so jobs wait in the broker for one.{unchecked}')
    return None if dry_run else client, KnownJobs.of(place.name, place.code, workers)


async def _submit_one(
    client: Client, fields: dict[str, Any], *, wait: bool, wait_seconds: float | None, json: bool
) -> Exit:
    handle = await client.submit(**fields)
    receipt = plain(f'Submitted "{fields["job"]}" for key "{handle.key}" with id {handle.id}')
    if not wait:
        if json:
            print_json({"job": fields["job"], "key": handle.key, "id": handle.id})
        else:
            say(receipt)
        return Exit.OK
    note(receipt)
    outcome = await handle.outcome(wait_seconds)
    if json:
        print_json(outcome)
    elif outcome.state != "succeeded":
        raise JobEnded(outcome)
    elif outcome.forgotten:
        say("It succeeded, but its result is no longer kept.")
    else:
        say("It succeeded." if outcome.result is None else f"It succeeded: {as_json(outcome.result)}")
    return Exit.OK if outcome.state == "succeeded" else Exit.FAILED
