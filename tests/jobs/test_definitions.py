import subprocess
import sys
import textwrap

import pytest

from inturn import App, Retry


def test_mistakes_in_a_definition_are_refused_where_they_are_written():
    app = App("fleet")

    @app.job
    async def upgrade() -> None: ...

    mistakes = [
        (lambda: App("my.app"), "letters, digits"),
        (lambda: App("fleet", partitions=0), "partitions must be"),
        (lambda: app.job(upgrade), "already has a job"),
        (lambda: app.job("upgrade"), "name="),
        (lambda: app.job(name="inturn.mine")(upgrade), "cannot name a job"),
        (lambda: app.job(timeout="2 fortnights"), "fortnights"),
        (lambda: app.job(expires="2030-01-01 08:00"), "UTC offset"),
        (lambda: app.job(on_failure="stop"), "continue"),
        (lambda: app.job(concurrency=0), "concurrency"),
        (lambda: app.job(rate="fast"), "fast"),
        (lambda: app.job(retry=5), r"Retry\(attempts=5\)"),
        (lambda: app.step(timeout=0), "longer than zero"),
        (lambda: app.step(at_most_once=True, retry=Retry(attempts=2)), "never repeated"),
        (lambda: Retry(attempts=0), "1 or more"),
        (lambda: Retry(backoff="1M"), "month"),
    ]
    for mistake, message in mistakes:
        with pytest.raises((ValueError, TypeError), match=message):
            mistake()


def test_a_type_that_json_cannot_carry_is_refused_when_the_worker_starts():
    class Session: ...

    app = App("fleet")

    @app.step
    async def connect() -> Session: ...

    with pytest.raises(TypeError, match='Step "connect" returns a type that cannot be recorded'):
        app.check()


def test_back_off_doubles_up_to_its_cap_and_within_ends_it():
    retry = Retry(within="100s", backoff="1s", max_backoff="10s")
    for attempts, least in [(1, 1_000), (2, 2_000), (4, 8_000), (5, 10_000), (5_000, 10_000)]:
        assert least <= retry.next_try(attempts, 0, 0) <= min(1.1 * least, 10_000)
    assert retry.next_try(9, 0, 95_000) == 100_000
    assert retry.next_try(9, 0, 100_000) is None
    assert Retry().next_try(3, 0, 0) is None


def test_a_type_checker_sees_through_the_decorators(tmp_path):
    program = """
        from typing import assert_type
        from inturn import App, Context, SyncClient, SyncJobHandle

        app = App("fleet")

        @app.step
        async def bare(device: str) -> int: return 1

        @app.step(timeout="1m")
        def threaded(device: str) -> str: return device

        @app.job(name="other")
        async def upgrade(ctx: Context, version: str) -> None:
            assert_type(await bare(ctx.key), int)
            assert_type(await threaded(ctx.key), str)
            await bare(1)  # type: ignore[arg-type]
            await threaded(devise="x")  # type: ignore[call-arg]
            await upgrade(ctx, 2)  # type: ignore[arg-type]

        assert_type(SyncClient("fleet").submit("upgrade", key="k"), SyncJobHandle)
        SyncClient("fleet").submit("upgrade")  # type: ignore[call-arg]
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(program))
    # In a process of its own, since mypy raises the recursion limit for good.
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", tmp_path / "program.py"]
    checked = subprocess.run(command, capture_output=True, text=True)
    report, status = checked.stdout, checked.returncode
    assert status == 0, report
