import shlex

from tests.support.diverging import Diverging


def command_for(way, shown):
    (line,) = [line for line in shown.splitlines() if way in line]
    return shlex.split(line.partition("inturn ")[2])


async def test_a_diverged_job_shows_everywhere_and_the_commands_that_status_gives_work(app, workers, client, inturn):
    diverging = Diverging(app, workers, client)
    jobs = forced, accepted, replayed = await diverging.jobs("-sw 1; it's", "sw-2", "sw-3")
    error = (await accepted.status()).error

    overview = (await inturn("status")).out
    assert "Diverged: 3 jobs." in overview
    assert overview.count("has diverged") == 3
    assert (await inturn("jobs")).out.count("Diverged") == 3
    doctor = await inturn("doctor", "--json")
    (found,) = [each for each in doctor.json()["findings"] if each["level"] == "fault"]
    assert (doctor.code, found["check"], '"sw-2"' in found["message"]) == (1, "jobs", True)
    assert "--accept" in found["remedy"]

    shown = {job: (await inturn("status", "--", job.key)).out for job in jobs}
    assert "retrying, diverged" in shown[accepted]
    assert error in shown[accepted]

    ended = (await inturn(*command_for("no cleanup", shown[forced]))).out
    assert "inturn resume" in ended
    assert ((await forced.outcome(5)).state, diverging.steps) == ("cancelled", [])

    stale = await inturn("retry", accepted.key, accepted.id, "--accept", "--mismatch", "other")
    assert (stale.code, "Read its error again" in stale.err) == (1, True)
    assert f"Accepted: {error}" in (await inturn(*command_for("Accept the", shown[accepted]))).out
    await accepted.result(5)

    diverging.roll_back()
    assert "is replayed" in (await inturn(*command_for("Replay it", shown[replayed]))).out
    await replayed.result(5)
    assert (await inturn("doctor")).code == 0


async def test_a_plain_cancel_says_that_a_diverged_job_cannot_clean_up(app, workers, client, inturn):
    (job,) = await Diverging(app, workers, client).jobs("sw-1")
    assert "--force ends it" in (await inturn("cancel", job.key, job.id)).out
