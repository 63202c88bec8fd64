"""Priorities, tenants and cancelling many jobs, from the command line."""

import pytest

pytestmark = [pytest.mark.partitions(1), pytest.mark.usefixtures("certain_answers")]


@pytest.fixture
def jobs(app):
    @app.job
    async def upgrade(version: str) -> None: ...

    @app.job
    async def bill(tenant: str) -> None: ...


async def test_cancel_counts_first_and_then_cancels_the_matches(app, jobs, workers, client, inturn):
    await workers.start(app)
    await client.pause_app()
    await client.submit_many({"job": "upgrade", "key": n, "args": {"version": f"2.{n % 2}"}} for n in range(6))
    command = ("cancel", "--job", "upgrade", "--arg", "version=2.1")
    assert (await inturn(*command, "--dry-run")).out == "3 jobs would be cancelled.\n"
    unasked = await inturn(*command)
    assert (unasked.code, "Cancel 3 jobs?" in unasked.err) == (2, True)
    assert (await inturn(*command, "--yes")).out == "Cancelled 3 jobs.\n"
    assert [job.key for job in (await client.jobs()).jobs] == ["0", "2", "4"]
    for bad in (("cancel",), ("cancel", "--yes"), ("cancel", "k", "id", "--job", "upgrade")):
        assert (await inturn(*bad)).code == 2


async def test_a_column_is_the_tenant_unless_the_job_has_that_argument(app, jobs, workers, client, inturn, tmp_path):
    file = tmp_path / "jobs.csv"
    file.write_text("key,Tenant,Priority\nk,acme,HIGH\n")
    ambiguous = await inturn("submit", "bill", "--file", str(file))
    assert (ambiguous.code, "args.tenant" in ambiguous.err) == (2, True)

    await workers.start(app)
    await client.pause_app()
    await inturn("submit", "upgrade", "version=2", "--file", str(file), "--meta", '{"by": "ops"}')
    await inturn("submit", "bill", "--file", str(file), "--id", "bill", "--tenant", "other")
    found = {job.job: (job.tenant, job.priority, job.meta) for job in (await client.jobs()).jobs}
    assert found == {"upgrade": ("acme", "high", {"by": "ops"}), "bill": ("other", "high", None)}
    await client.resume_app()
    assert (await client.job("k", "bill-2").outcome()).state == "succeeded"
