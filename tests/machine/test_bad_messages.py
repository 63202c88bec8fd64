"""A message that made its reader raise would come back to each next owner, and stall its partition for good."""

import os
import traceback
from random import Random

import pytest

from inturn.broker.frames import publish_frames
from inturn.machine.events import read_event
from inturn.partition.history import History
from inturn.partition.journal import Journal
from inturn.partition.outbox import address
from inturn.partition.routing import RoutingCheck, forwarded
from inturn.wire.envelope import Delivery
from inturn.wire.journal import Header, JournalError, read_entry, write_changes, write_entry
from inturn_topology import Names
from tests.machine import hostile
from tests.machine.driver import NAMES, Driver, contents

SEEDS = range(int(os.environ.get("INTURN_FUZZ_SEEDS", 120)))
FRAME_MAX = 131_072


def publish(outgoing):
    message = address(outgoing, NAMES, 4, 0)
    assert not message.exchange or outgoing.to != "delay" or outgoing.delay_seconds >= 8, "no such delay queue"
    publish_frames(1, message, FRAME_MAX, mandatory=True)


def feed(driver, message):
    delivery = Delivery(1, False, message.key, message.body, message.properties)
    event = read_event(delivery, driver.now)
    if RoutingCheck(0, 4).is_misrouted(event):
        stray = forwarded(event.key, delivery, "jobs")
        write_changes([("send", 1, stray)])
        publish(stray)
    driver.machine.handle(event, driver.now)


def test_no_message_makes_the_machine_raise_then_or_later():
    findings = {}
    for seed in SEEDS:
        driver, sent = Driver(seed), []
        rng = driver.random
        try:
            for _ in range(40):
                sound = [driver.submission(), driver.request(), driver.report(), hostile.internal(driver)]
                sent.append(hostile.spoiled(rng.choice(sound + driver.in_flight[-2:]), rng))
                feed(driver, sent[-1])
                driver.machine.next_tick()
                for _, outgoing in driver.step().sends:
                    publish(outgoing)
            for key in list(driver.state.lanes.active):
                driver.receive(key, {"op": "status", "history": True}, reply_to="replies")
            driver.receive("", {"op": "find"}, reply_to="replies")
            driver.commit()
            write_changes(list(driver.state.snapshot()))
            driver.take_over(driver.replayed())
            driver.pass_time(1_000)
        except Exception as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "inturn" in frame.filename]
            place = " < ".join(frame.name for frame in frames[::-1][:3])
            findings.setdefault(f"{error!r:.70} in {place}", f"seed {seed}, last {sent[-1:]!r:.400}")
    assert not findings, "\n".join(f"{what}: {how}" for what, how in findings.items())


def entries_of(driver):
    for seq, payload in enumerate(driver.journal):
        header = Header("commit", f"c{seq}", 1, 1, seq, f"c{seq - 1}" if seq else None)
        yield write_entry(header, payload)


async def opened(bodies):
    history = History()
    for tag, body in enumerate(bodies):
        if (entry := read_entry(body)) and entry[0].kind in ("commit", "snapshot"):
            history.add(*entry, tag)
    journal = Journal(None, Names("app"), 0, 1, on_failure=pytest.fail)
    await journal.replay(history.chain())
    return journal.state


@pytest.fixture(scope="module")
def driven():
    driver = Driver()
    for _ in range(60):
        driver.step()
    return driver


async def test_a_damaged_journal_is_opened_or_refused_with_a_reason(driven):
    refused = 0
    for seed in range(len(SEEDS) * 3):
        rng, bodies = Random(seed), list(entries_of(driven))
        at = rng.randrange(len(bodies))
        head, _, payload = bodies[at].partition(b"\n")
        bodies[at] = rng.choice(
            (
                hostile.spoiled_json(head, rng).encode() + b"\n" + payload,
                head + b"\n" + hostile.spoiled_json(payload, rng).encode(),
                hostile.spoiled_bytes(bodies[at], rng),
            )
        )
        try:
            await opened(bodies)
        except JournalError:
            refused += 1
        except Exception as error:
            pytest.fail(f"Seed {seed}: {error!r} from {bodies[at]!r:.300}")
    assert refused


async def test_repeats_strangers_and_a_deposed_owners_last_words_change_no_history(driven):
    for seed in range(30):
        rng, bodies = Random(seed), list(entries_of(driven))
        noise = [*rng.sample(bodies, 5), rng.randbytes(20), b"", b'{"job":"plain"}']
        # Each follows an entry of the history, but is not the one that its successor names.
        for seq in rng.sample(range(1, len(bodies) - 1), 3):
            noise.append(write_entry(Header("commit", f"fork{seq}", 1, 1, seq, f"c{seq - 1}"), b'[["pause","z",null]]'))
        noise.append(write_entry(Header("snapshot", "c9", 1, 1, 9, last=False), b"[["))
        for body in noise:
            bodies.insert(rng.randrange(len(bodies) + 1), body)
        assert contents(await opened(bodies)) == contents(driven.state), f"seed {seed}"
