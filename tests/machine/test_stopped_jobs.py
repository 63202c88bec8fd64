"""Jobs that wait in a worker's memory, have diverged, or are cancelled by force."""

import json
from itertools import count

import pytest

from inturn.wire import dead
from inturn.wire.internal import Finish, Notice, Renew, Report, Suspend, Wake
from inturn.wire.limits import MAX_RESUME_BYTES
from inturn.wire.status import JobStatus, PartitionStatus
from tests.machine.driver import Driver, Worker

DONE = {"a#1": ("done", 1, "1")}


class Lane(Driver):
    """Key "k", with job "1" running and job "2" behind it."""

    def __init__(self):
        super().__init__()
        self._numbers = count(1)
        for job_id in "12":
            self.receive("k", {"job": "plain", "id": job_id})
        self.start()

    @property
    def fence(self):
        return self.launches[-1].fence

    def start(self):
        super().start(10)
        return self.commit().launches

    def tell(self, message):
        self.machine.handle_internal("k", message, self.now)
        return self.commit()

    def run_reports(self, **fields):
        return self.tell(Report(self.fence, next(self._numbers), **fields))

    def diverge(self, name, **fields):
        wait = Suspend("retrying", "it diverged", self.now + 60_000, (name,), error=f"Diverged: {name}", diverged=True)
        return self.run_reports(suspend=wait, **fields)

    def keep(self):
        self.run_reports(suspend=Suspend("waiting", "sleeping", self.now + 60_000, fence=self.fence))
        return self.fence

    def ask(self, op, **fields):
        self.receive("k", {"op": op} | fields, reply_to="replies")
        self.asked = self.commit()
        return json.loads(self.replies[-1])

    def status(self):
        return JobStatus.model_validate(self.ask("status", id="1", history=True))

    def stats(self):
        return PartitionStatus.model_validate(self.ask("stats"))

    def change_owner(self):
        self.take_over(self.replayed())

    def lose_run(self):
        self.machine.lose_runs(lambda *_: True, self.now)
        return self.commit()


@pytest.fixture
def lane():
    return Lane()


def events(batch):
    return [line.event for line in batch.logs]


def test_a_call_with_no_outcome_is_no_step_in_the_history(lane):
    lane.run_reports(records={"a#1": ("done", 1, "1", [0]), "b#1": ("open", 2, None, [1])})
    assert [step.step for step in lane.status().steps] == ["a#1"]


@pytest.mark.parametrize("size", [2, MAX_RESUME_BYTES, MAX_RESUME_BYTES + 1])
def test_the_records_to_resume_from_go_into_the_dead_letter_if_they_fit(lane, size):
    resume = "{}".ljust(size)
    batch = lane.run_reports(finish=Finish("failed", error="oh", resume=resume))
    (letter,) = [message for _, message in batch.sends if message.to == "dead"]
    assert letter.properties["headers"].get(dead.STEPS) == (resume if size <= MAX_RESUME_BYTES else None)


def test_a_wake_ends_only_its_own_wait_and_survives_a_change_of_owner(lane):
    kept = lane.keep()
    for other in (0, kept + 1):
        lane.tell(Wake(other))
        assert lane.start() == []
    lane.tell(Wake(kept))
    lane.change_owner()
    assert [launch.resumes for launch in lane.start()] == [kept]

    lane.tell(Wake(kept))
    lane.keep()
    lane.tell(Wake(kept))
    assert lane.start() == []


def test_a_launch_after_a_lost_run_resumes_nothing(lane):
    lane.tell(Wake(lane.keep()))
    lane.start()
    lane.lose_run()
    assert [launch.resumes for launch in lane.start()] == [0]


def test_a_kept_coroutine_is_revoked_when_its_job_ends_without_it(lane):
    kept = lane.keep()
    lane.ask("cancel", id="1", force=True)
    assert lane.asked.notices == [("worker", Notice("k", kept, revoked=True))]


def test_a_kept_coroutine_is_revoked_when_its_job_goes_on_elsewhere(lane, monkeypatch):
    kept = lane.keep()
    monkeypatch.setattr(Worker, "id", "another")
    lane.change_owner()
    lane.pass_time(60_000)
    Driver.start(lane, 1)
    assert lane.commit().notices == [("worker", Notice("k", kept, revoked=True))]


def test_a_diverged_job_shows_and_is_logged_once_however_often_it_is_tried(lane):
    assert events(lane.diverge("m1")) == ["job_diverged"]
    for end_of_run in (lambda: lane.diverge("m1"), lane.lose_run, lambda: lane.diverge("m1", records=DONE)):
        lane.pass_time(60_000)
        assert len(lane.start()) == 1
        status, stats = lane.status(), lane.stats()
        assert (status.state, status.diverged, status.mismatch, status.error) == (
            "retrying",
            True,
            "m1",
            "Diverged: m1",
        )
        assert (stats.diverged, [(key.key, key.diverged) for key in stats.stuck]) == (1, [("k", True)])
        assert "job_diverged" not in events(end_of_run())
    lane.pass_time(60_000)
    lane.start()
    assert events(lane.diverge("m2")) == ["job_diverged"]


@pytest.mark.parametrize("progress", [{"records": DONE}, {"suspend": Suspend("waiting", "sleeping")}], ids=str)
def test_a_new_owner_tries_a_diverged_job_at_once_and_progress_clears_it(lane, progress):
    lane.diverge("m1")
    assert lane.start() == []
    lane.change_owner()
    assert len(lane.start()) == 1
    lane.run_reports(**progress)
    status = lane.status()
    assert (status.diverged, status.mismatch, status.error, lane.stats().diverged) == (False, None, None, 0)


def test_longer_lanes_do_not_crowd_a_diverged_key_out_of_the_stuck_ones(lane):
    lane.diverge("m1")
    for number in range(15):
        lane.receive(f"long-{number}", {"op": "pause"})
        for job_id in "123":
            lane.receive(f"long-{number}", {"job": "plain", "id": job_id})
    first, *others = lane.stats().stuck
    assert (first.key, "has diverged" in first.reason, len(others)) == ("k", True, 10)


@pytest.mark.parametrize(("accept", "signals"), [(False, {}), (True, {"m1": "true"})])
def test_a_retry_replays_a_diverged_job_now(lane, accept, signals):
    lane.diverge("m1")
    assert lane.ask("retry", id="1", accept=accept)["mismatch"] == "m1"
    assert [launch.signals for launch in lane.start()] == [signals]


def test_an_accept_during_a_replay_takes_the_named_mismatch_and_never_the_next(lane):
    lane.diverge("m1")
    lane.pass_time(60_000)
    lane.start()
    lane.ask("retry", id="1", accept=True, mismatch="m1")
    lane.diverge("m1")
    assert [launch.signals for launch in lane.start()] == [{"m1": "true"}]

    lane.diverge("m2")
    assert lane.ask("retry", id="1", accept=True, mismatch="m1")["mismatch"] == "m2"
    assert lane.ask("retry", id="1", accept=True, mismatch="m3")["refused"] == "conflict"
    assert (lane.start(), lane.state.lanes.active["k"].signals) == ([], {"m1": "true"})


def test_only_a_diverged_job_can_be_retried(lane):
    answers = [lane.ask("retry", id=job_id, accept=True)["refused"] for job_id in ("1", "2", "unknown")]
    assert answers == ["conflict", "conflict", "not_found"]
    lane.run_reports(finish=Finish("failed", error="oh"))
    assert lane.ask("retry", id="1")["refused"] == "not_found"


def assert_forced(lane):
    lane.change_owner()
    key = lane.ask("status", id="2")
    assert (lane.status().state, lane.start()) == ("cancelled", [])
    assert "cancelled by force" in key["reason"] and "resume the key" in key["reason"]
    lane.ask("resume")
    lane.ask("cancel", id="1", force=True)
    assert [launch.job.id for launch in lane.start()] == ["2"]


def test_a_forced_cancel_ends_a_waiting_job_with_no_run_even_after_a_plain_cancel(lane):
    lane.keep()
    lane.ask("cancel", id="1")
    assert lane.ask("cancel", id="1", force=True)["state"] == "cancelled"
    assert_forced(lane)


@pytest.mark.parametrize(
    "ending", [{"suspend": Suspend("queued", "", 0)}, {"finish": Finish("succeeded")}, None], ids=str
)
def test_a_forced_cancel_keeps_the_key_until_the_run_is_over(lane, ending):
    assert lane.ask("cancel", id="1", force=True)["state"] == "running"
    assert lane.asked.notices == [("worker", Notice("k", lane.fence, cancelled=True, forced=True))]
    lane.change_owner()
    lane.ask("resume")
    assert lane.start() == []
    assert [notice.forced for _, notice in lane.tell(Renew("worker", [("k", lane.fence, None)])).notices] == [True]
    if ending:
        lane.run_reports(**ending)
    else:
        lane.lose_run()
    assert_forced(lane)


def test_a_forced_cancel_of_a_job_that_has_not_begun_pauses_nothing(lane):
    assert lane.ask("cancel", id="2", force=True)["state"] == "cancelled"
    assert not lane.state.keys.paused


def test_in_random_histories_no_forced_job_runs_and_only_named_mismatches_are_accepted():
    seen = set()
    for seed in range(12):
        driver = Driver(seed)
        for _ in range(400):
            before = {key: (each, each.forced, each.mismatch) for key, each in driver.state.lanes.active.items()}
            for name, key, *rest in (change for change in driver.step().changes if len(change) > 1):
                active, forced, mismatch = before.get(str(key), (None, False, None))
                if name == "signal" and rest[0] in ("m1", "m2"):
                    assert rest == [mismatch, "true"]
                    seen.add("accepted")
                elif name == "start":
                    assert not forced
                elif name == "drop" and forced and rest == [active.job.id]:
                    assert driver.state.keys.forced[key] == active.job.id
                    seen.add("forced")
            assert all(active.fence for active in driver.state.lanes.active.values() if active.forced)
    assert seen == {"accepted", "forced"}
