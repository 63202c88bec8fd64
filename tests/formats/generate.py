"""`python -m tests.formats.generate` writes the fixture of the current format, if there is none.

It stops a real worker in the middle of things and saves its queues. Once a format is released its
fixture is never written again: a change to what is stored gets a new format, and a folder beside it.
"""

from unittest.mock import patch

import orjson

from inturn.machine.former_limiters import former_key
from inturn.partition.journal import Journal
from inturn.testing import TestApp
from inturn.wire.envelope import KIND_HEADER, Message, Outgoing, Properties, job_address, reply
from inturn.wire.internal import Acquire, Finish, Permit, Probe, Renew, Report, Wake, outgoing
from inturn.wire.journal import FORMAT
from inturn.wire.parts import split
from inturn.wire.permits import LIMITER_KEY, Ask, Asks, Explain, Grants, Holder, Need, Recall
from tests.formats import stored
from tests.formats.app import START, build

MENDED_ON = "2030-01-08"


class Scene:
    def __init__(self, test):
        self.test, self.harness, self.names = test, test._harness, test.app.names

    @property
    def partition(self):
        return self.harness._worker.ownership.partitions[0]

    def publish(self, exchange, key, body, **properties):
        body = body if isinstance(body, bytes) else orjson.dumps(body)
        self.harness.broker.publish(Message(exchange, key, body, Properties(**properties)))
        self.harness.stay_down(0)

    def send(self, message):
        self.publish(getattr(self.names, message.to), message.key, message.body, **message.properties)

    def submit(self, job, key, **options):
        return self.test.submit(job, key=key, id="1", **options)

    def fill(self, era):
        """Leave a job in each state. It happens once before the snapshot and once after."""
        test = self.test
        for job in ("echo", "sleeper", "asker", "faltering", "limited"):
            self.submit(job, f"{job}-{era}")
        self.submit("fragile", f"fragile-{era}", args={"day": MENDED_ON})
        test.submit("echo", key=f"sleeper-{era}", id="behind", args={"text": "naïve \N{SNOWMAN}"})
        self.submit("echo", f"delayed-{era}", delay="3h")
        self.submit("sleeper", f"cancelled-{era}").cancel()
        test.deliver("vendor", f"early-{era}", b"\xff\x00")
        self.publish(self.names.control, f"sleeper-{era}", {"op": "result", "id": "1"}, reply_to="gone")

    def use_the_rarer_changes(self):
        test = self.test
        # A job that is suspected of killing workers, and cleared.
        self.submit("lingering", "suspect", args={"seconds": 5})
        test.crash()
        test.crash()
        test.advance("11m")
        self.fill("commits")
        self.submit("fragile", "retried", args={"day": "2030-01-07T00:11:03"})
        self.submit("echo", "soon", delay="1s")
        self.submit("asker", "answered")
        test.deliver("vendor", "answered", "yes")
        self.publish(self.names.jobs, "awaited", {"job": "echo", "id": "1"}, reply_to="gone")
        self.publish(self.names.jobs, "unreadable", b"\xffnot JSON")
        test.advance("2s")
        test.retry("retried", "1")
        test.job("limited-snapshot", "1").cancel()
        self.submit("limited", "limited-in-line")
        test.status("nobody")
        for call in (test.client.pause_app, test.client.resume_app):
            test.wait(call())
        self.submit("sleeper", "forced")
        self.publish(self.names.control, "forced", {"op": "cancel", "id": "1", "force": True})
        self.partition.machine._state.keys.fail_while_paused("failed-while-paused", "1")
        self.submit("sleeper", "woken")
        self.partition.machine._state.lanes.wake("woken")
        self.partition.machine._state.old_backlog.set(False)
        self.send_in_parts("joined")
        self.use_a_rate()
        self.overflow()
        self.use_workflows()
        self.carry("carried-and-read")
        self.test.status("nobody")

    def use_workflows(self):
        """Children, state, signals, streams and a replacement, each left halfway."""
        test = self.test
        test.wait(test.client.pause("parent"))
        parent = self.submit("parent", "parent")
        for value in ("first", "second"):
            parent.signal("go", value)
        test.wait(test.client.resume("parent"))
        for text in ("queued", "done"):
            test.deliver("vendor", "stream", text)
        for fields in ({"op": "expect", "many": True}, {"op": "withdraw"}):
            self.publish(self.names.control, "vendor/stream", fields, reply_to="gone")
        self.submit("sleeper", "replaced")
        for text in ("old", "new"):
            self.submit("echo", "replaced", args={"text": text}, replace=True)
        self.partition.machine._state.tokens.forget_before(0)

    def overflow(self):
        """A paused key gets a job in a stored lot, one that is cancelled there, and one in the journal."""
        test = self.test
        test.wait(test.client.pause("overflowed"))
        with patch.object(self.harness._worker.context.memory, "queued_share", 0):
            with patch("inturn.machine.paging.LOT_BYTES", 1):
                self.submit("echo", "overflowed", args={"text": "stored"})
                test.submit("echo", key="overflowed", id="cancelled", tenant="gone")
            test.submit("echo", key="overflowed", id="2", args={"text": "journaled"}, priority="high")
        test.cancel_where(tenant="gone")

    def send_in_parts(self, key):
        with patch("inturn.wire.parts.PART_BYTES", 10):
            for part in split(Message(self.names.control, key, b'{"job":"echo","id":"1"}')):
                self.publish(part.exchange, key, part.body, headers=part.properties.headers)

    def use_a_rate(self):
        state, rate = self.partition.machine._state, Need("provider", "", 1, 1)
        ask = Ask("6.0", "gone", "1", "echo", None, 2, (rate,))
        state.claims.add("gone", "send#1", ask, "1.0", False, True, 0)
        state.claims.spend("gone", "send#1")
        state.claims.drop("gone", "send#1")
        state.former_limiters.configure("earlier", 1, None, 0)
        state.former_limiters.drop("earlier")
        state.job_names.forget("earlier")
        self.send(outgoing("control", LIMITER_KEY, Asks([(rate._replace(value="a"), 1)], [ask], spent=["6.0"])))
        self.send(outgoing("control", LIMITER_KEY, Asks(passed=[Holder("6.0", "gone", "2", 1)])))
        self.test.advance("10ms")

    def carry(self, key):
        """As a resize does."""
        self.partition.machine._state.resize_backlog.add(Outgoing.of("jobs", key, b'{"job":"echo","id":"1"}'), None)

    def die_in_the_middle(self):
        self.submit("charging", "charging")
        self.submit("lingering", "running", args={"seconds": 600})
        self.submit("lingering", "reported", args={"seconds": 600})
        self.submit("asker", "signalled")
        self.submit("sleeper", "cancel-unread")
        # As when renewals from another worker stop coming.
        self.partition.machine._state.lanes.silence("running", 7_000)
        self.submit("echo", "held", delay="5s")
        self.test.advance("1s")
        self.harness.kill()

    def leave_messages_unread(self):
        jobs, control, state = self.names.jobs, self.names.control, self.partition.machine._state
        self.publish(jobs, "unread", {"job": "echo", "id": "1", "args": {"text": "unread"}})
        self.publish(jobs, "unread-raw", {"job": "echo", "delay": "1m", "expires": "9d"}, message_id="1")
        self.send_in_parts("unread-in-parts")
        self.publish(control, "unread-urgent", {"job": "echo", "id": "1", "urgent": True})
        self.publish(control, "vendor/asker-snapshot", b"by header", headers={KIND_HEADER: "callback"})
        self.publish(control, "vendor/asker-commits", {"op": "deliver", "body": "by request"})
        self.publish(control, "overflowed", {"op": "resume"})
        self.publish(control, "cancel-unread", {"op": "cancel", "id": "1"})
        for op in ("status", "result", "pause", "resume", "stats", "find", "resume_app"):
            fields = {"op": op, "id": "1"} if op == "result" else {"op": op}
            self.publish(control, "unread", fields, reply_to="gone", correlation_id=op)
        self.publish(control, "unread", {"op": "signal", "name": "steer", "value": 1})
        for op in ("expect", "withdraw"):
            self.publish(control, "vendor/nobody", {"op": op}, reply_to="gone")

        fence, (signal,) = state.lanes.active["reported"].fence, state.lanes.active["signalled"].wait.signals
        answer = {"source": "vendor", "serial": "signalled", "state": "delivered", "content_type": None, "body": "sent"}
        self.send(reply(job_address("signalled", "1", signal), orjson.dumps(answer)))
        self.send(outgoing("control", "", Renew("worker", [("reported", fence, "linger")])))
        self.send(outgoing("control", "reported", Report(fence, 1, finish=Finish("succeeded", '"reported"'))))
        self.send(outgoing("control", "reported", Wake(fence)))
        self.send(outgoing("jobs", "", Probe(1, "jobs")))
        self.send(outgoing("control", former_key("limited"), Acquire("limited", "1:gone", "gone", 1, None)))
        self.send(outgoing("control", former_key("limited"), Permit("release", "limited", "2:gone")))
        self.send(outgoing("control", "gone", Permit("grant", "limited", "3:gone")))
        self.send(outgoing("control", LIMITER_KEY, Asks(released=["4.0"])))
        self.send(outgoing("control", "gone", Grants([Holder("5.0", "gone", "1", 0)])))
        self.send(outgoing("control", former_key("limited"), Recall("limited")))
        self.send(outgoing("control", LIMITER_KEY, Explain("{}", "why", (), "gone", None)))


def record():
    with (
        patch.object(Journal, "wants_compaction", False),
        patch("inturn.wire.journal.PART_BYTES", 4_000),
        patch("inturn.worker.worker.socket.gethostname", lambda: "host"),
        patch("inturn.runner.failures.trace", repr),
        patch("inturn.runner.execution.trace", repr),
        TestApp(build(), now=START) as test,
    ):
        scene = Scene(test)
        scene.fill("snapshot")
        compactions = iter([True, True])
        with patch.object(Journal, "wants_compaction", property(lambda _: next(compactions, False))):
            test.advance("2s")
        scene.use_the_rarer_changes()
        scene.die_in_the_middle()
        scene.leave_messages_unread()
        queues = test._harness.broker.queues.items()
        return {name: queue.messages for name, queue in queues if queue.arguments and queue.messages}


if __name__ == "__main__":
    stored.write(stored.FOLDER / f"format-{FORMAT}", record())
