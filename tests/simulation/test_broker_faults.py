"""What a broker or its policies can do behind a worker's back."""

import asyncio
from unittest.mock import patch

import pytest

from inturn.broker import NotFound
from inturn.wire.presence import EVERYONE
from tests.simulation import faults
from tests.simulation.network import Journal
from tests.simulation.simulation import Simulation


class Scene(Simulation):
    def __init__(self, seed):
        super().__init__(seed)
        # A rejected marker would hold a takeover up for ten seconds.
        self.network.rejections = 0

    def start(self):
        self.join()
        self.world.run(3)
        return self.members[-1]

    def submit(self, key, **options):
        submitting = self.client_process.create_task(self.client.submit("plain", key=key, **options))
        self.world.run(5, submitting.done)
        return submitting.result()

    async def finish(self, *jobs):
        await asyncio.gather(*(job.result() for job in jobs))

    def events(self):
        return {line["event"] for line in self.logs}


class UpgradeUnderDelay(Scene):
    """The first release kept no record of epochs."""

    def forget_the_epochs(self):
        self.network._bindings[self.app.names.epochs] = []

    def play(self):
        old = self.start()
        jobs = [self.submit(key, args={"seconds": 0}, delay=8) for key in "abcdef"]
        self.world.run(1)
        self.network.delay_returns(20)
        old.kill()
        self.forget_the_epochs()
        new = self.start()
        self.held = sorted(new.worker.ownership.held)
        # Without the policy, what it has delayed still comes no sooner.
        self.network.delay_returns(0)
        new.kill()
        self.held_later = sorted(self.start().worker.ownership.held)
        return self.finish(*jobs)


@pytest.mark.parametrize("seed", range(3))
def test_a_delayed_history_is_waited_for_also_if_no_epoch_of_it_is_on_record(seed):
    run = UpgradeUnderDelay(seed).run()
    assert run.held == run.held_later == list(range(run.app.partitions))
    assert run.violations == []


class UnusedJournals(UpgradeUnderDelay):
    is_new_app = False

    def play(self):
        if self.is_new_app:
            self.network.delay_returns(20)
        else:
            self.forget_the_epochs()
        self.held = self.start().worker.ownership.held
        return self.finish(self.submit("a", args={"seconds": 0}))


@pytest.mark.parametrize("is_new_app", [False, True])
def test_a_journal_that_never_had_a_history_is_not_held(is_new_app):
    run = UnusedJournals(1)
    run.is_new_app = is_new_app
    assert (run.run().violations, run.held) == ([], {})


class TakenBackUnderDelay(Scene):
    """An idle owner is dropped in silence. It is the consumer again before its successor's entries return."""

    def play(self):
        first = self.start()
        self.world.run(40)
        for link in first.links:
            faults.silence(link, 9)
            for channel in faults.consuming(link, ".journal.", ".control.", ".jobs."):
                channel.depose(9)
        second = self.start()
        self.world.run(5)
        self.network.delay_returns(5)
        second.kill()
        self.world.run(0.5)
        return self.finish(*[self.submit(key, args={"seconds": 0}, delay=8) for key in "abcdef"])


class OldEpochReturnsFirst(Scene):
    """The third owner reads a whole history while the first epoch is delayed. The fourth gets only that epoch."""

    def play(self):
        self.network.delay_returns(5)
        self.start().kill()
        second = self.start()
        second.links[0].loses_acks = True
        self.world.run(3)
        # Enough for a snapshot.
        for key in "abcdef" * 3:
            self.submit(key, args={"seconds": 0})
        second.kill()
        third = self.start()
        self.world.run(4)
        third.kill()
        self.start()
        return self.finish(*[self.submit(key, args={"seconds": 0}, delay=8) for key in "abcdef"])


@pytest.mark.parametrize("scene", [TakenBackUnderDelay, OldEpochReturnsFirst])
@pytest.mark.parametrize("seed", range(3))
def test_no_owner_acts_on_a_history_that_has_been_superseded(scene, seed):
    assert scene(seed).run().violations == []


class Deaf(Scene):
    fault = ""

    def play(self):
        first, second = self.start(), self.start()
        names, network = self.app.names, self.network
        (queue,) = [name for name in network.queues if name.startswith(f"{names.workers}.{first.worker.id}.")]
        if self.fault == "deleted":
            network.delete(queue)
            for channel in first.links[0].channels:
                channel._private.clear()
        else:
            network.unbind(names.workers, EVERYONE, queue)
        self.world.run(20)
        self.views = [member.worker._peers.members for member in (first, second)]
        return self.finish(self.submit("a", args={"seconds": 0}))


@pytest.mark.parametrize("fault", ["deleted", "unbound"])
def test_a_worker_whose_own_queue_fails_in_silence_says_so_and_joins_again(fault):
    run = Deaf(1)
    run.fault = fault
    assert run.run().violations == []
    assert ([len(view) for view in run.views], "worker_queue_lost" in run.events()) == ([2, 2], True)


class InboxUnderDelay(Scene):
    delay = 0

    def play(self):
        inboxes = [self.network.queues[self.app.names.jobs_queue(number)] for number in range(self.app.partitions)]
        for inbox in inboxes:
            inbox.__dict__ |= vars(Journal(inbox, self.world)) | {"delay": self.delay}
            inbox.__class__ = Journal
        old = self.start()
        old.freeze(60)
        self.submit("a", args={"seconds": 0})
        old.kill()
        second = self.submit("a", args={"seconds": 0})
        self.start()
        self.world.run(10)
        return self.finish(second)


@pytest.mark.parametrize("delay", [0, 6])
def test_a_job_that_the_broker_gives_back_behind_later_ones_is_reported(delay):
    run = InboxUnderDelay(1)
    run.delay = delay
    assert ("inbox_reordered" in run.run().events()) is bool(delay)


class Unreachable(Scene):
    def play(self):
        with patch.object(self.network, "declare", side_effect=NotFound("queue 'sim.dead' is not running")):
            self.start()
        return self.finish(self.submit("a", args={"seconds": 0}))


def test_a_declaration_that_the_broker_keeps_refusing_is_logged_in_its_words():
    run = Unreachable(1).run()
    refusals = [line["problem"] for line in run.logs if line["event"] == "broker_refused"]
    assert (run.violations, ["is not running" in each for each in refusals]) == ([], [True])
