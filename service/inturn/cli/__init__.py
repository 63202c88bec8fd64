"""The `inturn` command. Each command's module is imported only when it runs."""

import getpass
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

import cyclopts

from inturn.cli.common.exits import CommandError, Exit, exit_code_of
from inturn.cli.common.output import escape_what_cannot_be_shown, plain, print_error, without_passwords
from inturn.wire.actors import acting_as
from inturn.wire.lazy_log import log

# By group and name: the module that has a function of that name, and a summary for the list of commands.
_COMMANDS = {
    "Run": {
        "demo": ("processes.demo", "Watch a simulated fleet upgrade in order while a worker is killed."),
        "dev": ("processes.dev", "Run an app with an embedded broker, a worker and the HTTP API."),
        "worker": ("processes.worker", "Run an app's jobs."),
        "api": ("processes.api", "Serve an app's HTTP API and dashboard."),
        "loadtest": ("processes.loadtest", "Put an app under load, and report its speed and order."),
    },
    "Jobs": {
        "submit": ("jobs.submit", "Submit one job, or a file of jobs."),
        "status": ("jobs.status", "Show the app, a key or a job, and why it waits."),
        "jobs": ("jobs.status", "Find jobs by state and name."),
        "stuck": ("jobs.status", "List every key that is paused or held up."),
        "history": ("jobs.history", "Search the archive of ended jobs."),
        "actions": ("jobs.history", "Search the archive of what operators did."),
        "tenants": ("jobs.tenants", "Count each tenant's queued and begun jobs."),
        "limits": ("jobs.limits", "Show the limits in use, with who holds them and who waits."),
        "cancel": ("jobs.control", "Cancel a job, or all that pass some filters."),
        "signal": ("jobs.control", "Send a signal, such as an approval, to one job."),
        "pause": ("jobs.control", "Hold a key's jobs, or the whole app's."),
        "resume": ("jobs.control", "Release a paused key or app."),
        "retry": ("jobs.control", "Run a failed job again."),
        "dead": ("jobs.dead", "List, show, retry or drop dead letters."),
    },
    "Schedules and campaigns": {
        "schedule": ("schedules", "List, make, pause, resume or delete schedules."),
        "campaign": ("campaigns", "Run, watch, pause, resume or cancel a campaign or rollout."),
    },
    "Broker": {
        "doctor": ("admin", "Check the broker and the app's place in it."),
        "resize": ("admin", "Change an app's number of partitions."),
        "repair": ("repair", "Salvage a partition's damaged journal, and say what was lost."),
    },
}


def build(chosen: Sequence[str] = ()) -> cyclopts.App:
    """A chosen command brings its own, longer help. The others are listed without being imported."""
    cli = cyclopts.App(
        name="inturn",
        help="Ordered, durable jobs on RabbitMQ alone. `inturn COMMAND --help` tells more.",
        help_epilogue="Exit: 1 failed, 2 bad input, 3 not found, 4 no broker, 5 no worker, 6 timeout",
        version=_version,
        default_parameter=cyclopts.Parameter(negative=()),
        result_action="return_value",
        error_formatter=_error_text,
    )
    for rank, (title, commands) in enumerate(_COMMANDS.items()):
        group = cyclopts.Group(title, sort_key=rank)
        for place, (name, (module, summary)) in enumerate(commands.items()):
            listed = None if name in chosen else summary
            cli.command(f"inturn.cli.{module}:{name}", name=name, help=listed, group=group, sort_key=place)
    return cli


def _version() -> str:
    from importlib.metadata import version

    return version("inturn")


def _error_text(error: Exception) -> object:
    from rich.text import Text

    return Text("Error: " + plain(without_passwords(str(error)), lines=True))


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit code. A command returns its code, or None for success."""
    # A worker or an API does not act in the name of whoever started it.
    actor = acting_as.set(_user() if _is_brief(arguments) else None)
    try:
        _check_is_text(arguments)
        return int(build(arguments[:1])(list(arguments)) or Exit.OK)
    except SystemExit as leaving:
        if isinstance(leaving.code, str):
            raise
        return leaving.code or Exit.OK
    except Exception as error:
        if (code := exit_code_of(error)) is None:
            raise
        print_error(str(error))
        return code
    finally:
        acting_as.reset(actor)


def _user() -> str:
    try:
        return f"user {getpass.getuser()}".encode(errors="replace").decode()
    except (OSError, KeyError):
        return "user"


def _check_is_text(arguments: Sequence[str]) -> None:
    """Python keeps the bytes that the locale cannot decode as surrogates, which would be sent as another value."""
    for word in arguments:
        if re.search("[\udc80-\udcff]", word) and not os.path.lexists(word):
            raise CommandError(
                f'"{without_passwords(word)[:100]}" is not text in this locale ({sys.getfilesystemencoding()}). '
                "Use a UTF-8 locale, or set PYTHONUTF8=1."
            )


def _is_brief(arguments: Sequence[str]) -> bool:
    """These commands log only through the client, unless they load an app's code."""
    return not arguments or arguments[0] not in (*_COMMANDS["Run"], *_COMMANDS["Broker"])


def _configure_logging() -> None:
    from inturn.worker.logs import configure_logging

    configure_logging("warning")


def main() -> NoReturn:
    escape_what_cannot_be_shown()
    log.configure_later(_configure_logging)
    if not _is_brief(sys.argv[1:]):
        log.configure_now()
    try:
        code = run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        code = Exit.INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would flush once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = Exit.FAILED
    sys.exit(code)
