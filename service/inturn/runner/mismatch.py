"""The ways in which a replay can differ from its history, and what an operator is told of each."""

from inturn.runner.digests import difference, short_hash
from inturn.runner.records import Record

_REMEDY = (
    "If a deploy caused this, roll it back, or put the change behind ctx.patched(). Otherwise move what varies into a "
    "step, or annotate that parameter as Volatile. A cancel with force ends the job."
)


class Mismatch(Exception):
    """Its `signal` is the same on every replay that meets it. An operator accepts it by sending the job that signal."""

    def __init__(self, signal: str, problem: str, if_accepted: str) -> None:
        super().__init__(f"Diverged: {problem} {_REMEDY} A retry with accept {if_accepted}.")
        self.signal = signal


def signal_for(*identity: object) -> str:
    return f"accept.{short_hash(repr(identity).encode())}"


def other_arguments(signal: str, expected: Record, name: str, arguments: str | None) -> Mismatch:
    parameter = difference(expected.arguments, arguments)
    problem = f'expected "{expected.id}", but the job called "{name}" with another value for "{parameter}".'
    return Mismatch(signal, problem, _treats_as(expected))


def other_call(signal: str, expected: Record, name: str) -> Mismatch:
    problem = f'expected "{expected.id}", but the job called "{name}", which has no record.'
    return Mismatch(signal, problem, f'runs "{name}" as a new call, and goes on without "{expected.id}" if need be')


def other_task(signal: str, expected: Record, name: str) -> Mismatch:
    problem = f'expected "{expected.id}", but the job called "{name}" in another task, or in one with other arguments.'
    return Mismatch(signal, problem, _treats_as(expected))


def too_late(signal: str, record: Record, name: str) -> Mismatch:
    problem = f'expected "{record.id}" earlier, but the job called "{name}" after calls that used to follow it.'
    return Mismatch(signal, problem, _treats_as(record))


def taken(signal: str, record: Record) -> Mismatch:
    problem = f'an accepted call was given the record "{record.id}", but now the job has made that very call too.'
    return Mismatch(signal, problem, "gives the record back, and runs the accepted call as a new one")


def not_made(signal: str, expected: Record, instead: str) -> Mismatch:
    return Mismatch(signal, f'expected "{expected.id}", but {instead}.', f'goes on without "{expected.id}"')


def raised(signal: str, expected: Record, error: str) -> Mismatch:
    return Mismatch(signal, f'expected "{expected.id}", but the code raised {error}.', "lets the error take its course")


def other_answer(signal: str, record: Record, problem: str) -> Mismatch:
    return Mismatch(
        signal,
        f'"{record.id}" cannot be answered as it was before. {problem.rstrip(".")}.',
        f'raises a failure in the job where it awaits "{record.name}"',
    )


def other_site(signal: str, expected: Record) -> Mismatch:
    problem = f'expected "{expected.id}", but the job now calls ctx.{expected.name}() for another variable or call.'
    return Mismatch(signal, problem, f'gives this call the value of "{expected.id}"')


def alike_values(signal: str, record: Record) -> Mismatch:
    problem = (
        f"the job calls ctx.{record.name}() more often than before for one variable or call, "
        f'so it is unclear which of them "{record.id}" belongs to.'
    )
    return Mismatch(signal, problem, "leaves the recorded values with the earlier calls, and makes a new one for this")


def unrecorded(signal: str, name: str, limit: int) -> Mismatch:
    problem = (
        f"the job called ctx.{name}() more than {limit:,} times between its steps. The later values were not recorded, "
        "so they cannot be given again."
    )
    return Mismatch(signal, problem, "goes on with values that may differ")


def not_given_up(signal: str, record: Record) -> Mismatch:
    problem = f'expected the job to give up on "{record.id}", as it had, but it goes on waiting for it.'
    return Mismatch(signal, problem, f'runs "{record.id}" again')


def alike_tasks(signal: str, function: str) -> Mismatch:
    problem = (
        f'asyncio.as_completed() starts its tasks in no fixed order, and those of "{function}" have the same plain '
        "arguments, so their records cannot be told apart. Give as_completed() a list."
    )
    return Mismatch(signal, problem, "shares the records out in any order")


def after_the_end(name: str) -> Mismatch:
    return Mismatch("", f'expected no further call, but the job called "{name}".', "runs it")


def _treats_as(record: Record) -> str:
    return f'treats this call as "{record.id}", which does not run again if it has finished'
