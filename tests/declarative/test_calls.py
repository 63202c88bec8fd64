import asyncio
import gzip
import json
import logging
import time
from base64 import b64encode
from email.utils import formatdate
from urllib.parse import parse_qs, quote

import pytest

from inturn import JobCancelled, JobFailed
from inturn.declarative.caller import LONGEST_RETRY_AFTER, retry_after
from tests.support.signals import PATIENCE, reaches

pytestmark = pytest.mark.partitions(1)
OK = (200, {}, b"{}")


async def outcome_of(client, job, key, **args):
    return await (await client.submit(job, key=key, args=args)).outcome(PATIENCE)


async def test_values_are_encoded_for_their_place(start, service, client):
    await start("""
        [jobs.send]
        args = { text = "string", from = "int", tags = { type = "array", default = ["a", "b"] }, note.optional = true }
        result = { got = "{{ steps.first.items[1] }}", plain = "{{ steps.second }}" }
        [[jobs.send.steps]]
        name = "first"
        put = "/first/{{ key }}/x?inline={{ args.text }}"
        query = { q = "{{ args.text }}", tag = "{{ args.tags }}", note = "{{ args.note }}" }
        headers = { X-Text = "{{ args.text }}", X-Note = "{{ args.note }}" }
        json = { text = "<{{ args.text }}>", n = "{{ args.from }}", deep = [{ tags = "{{ args.tags }}" }] }
        [[jobs.send.steps]]
        name = "second"
        post = "/second"
        form = { text = "{{ args.text }}", earlier = "{{ steps.first.items[0] }}" }
    """)
    key, text = "../a b?c#d@é%2F", '"&x=1\r\nX-Evil: {{ env.SERVICE_URL }} é '
    path = f"/first/{quote(key, safe='')}/x"
    service.answers[path] = [(200, {"Set-Cookie": "a=b"}, b'{"items": [7, {"big": 123456789012345678901234567890}]}')]
    service.answers["/second"] = [(200, {"Content-Type": "text/plain; charset=latin-1"}, b"d\xe9j\xe0")]

    outcome = await outcome_of(client, "send", key, text=text, **{"from": "5"})

    assert outcome.result == {"got": {"big": 123456789012345678901234567890}, "plain": "déjà"}
    first, second = service.calls
    assert (first.method, first.target.partition("?")[0]) == ("PUT", path)
    assert parse_qs(first.target.partition("?")[2]) == {"inline": [text], "q": [text], "tag": ["a", "b"]}
    assert first.headers["x-text"] == '"&x=1%0D%0AX-Evil: {{ env.SERVICE_URL }} %C3%A9%20'
    assert not {"x-evil", "x-note"} & first.headers.keys()
    assert first.json == {"text": f"<{text}>", "n": 5, "deep": [{"tags": ["a", "b"]}]}
    assert parse_qs(second.body.decode()) == {"text": [text], "earlier": ["7"]}
    assert "cookie" not in second.headers

    for dots in (".", ".."):
        assert "another resource" in (await outcome_of(client, "send", dots, text="", **{"from": 1})).error
    assert '"from"' in (await outcome_of(client, "send", "k", text="", **{"from": "five"})).error
    assert len(service.calls) == 2


async def test_the_status_decides_between_success_retry_and_failure(start, service, client):
    await start(
        """
        [jobs.call]
        result = "{{ steps.call }}"
        steps = [{ name = "call", get = "/{{ key }}", retry = { attempts = 2, backoff = "1ms" } }]
        [jobs.unread]
        steps = [{ name = "call", get = "/{{ key }}" }]
        [jobs.once]
        steps = [{ name = "call", post = "/{{ key }}", at_most_once = true }]
        [jobs.single]
        steps = [{ name = "call", get = "/{{ key }}", retry = 1 }]
        [jobs.impatient]
        steps = [{ name = "call", get = "/{{ key }}", timeout = "50ms", retry = 1 }]
        """,
        top="max_response_bytes = 10000",
    )
    packed = {"Content-Encoding": "gzip"}
    cases = {
        "204": ("call", [(204, {}, b"")], "succeeded", 1),
        "408": ("call", [(408, {}, b""), OK], "succeeded", 2),
        "429": ("call", [(429, {}, b""), OK], "succeeded", 2),
        "dropped": ("call", ["drop", OK], "succeeded", 2),
        "packed": ("call", [(200, packed, gzip.compress(b'{"a": 1}'))], "succeeded", 1),
        "big-unread": ("unread", [(200, {}, bytes(10_001))], "succeeded", 1),
        "500": ("call", [(500, {}, b"broken")], "after 2 attempts: GET", 2),
        "404": ("call", [(404, {}, b"no such device")], "answered 404: no such device", 1),
        "moved": ("call", [(307, {"Location": "/elsewhere"}, b"")], "Redirects are not followed", 1),
        "big": ("call", [(200, {}, bytes(10_001))], "over 10,000 bytes", 1),
        "bomb": ("call", [(200, packed, gzip.compress(bytes(5_000_000)))], "over 10,000 bytes", 1),
        "once": ("once", [(503, {"Retry-After": "1"}, b"")], "answered 503", 1),
        "single": ("single", [(503, {"Retry-After": "1"}, b"")], "answered 503", 1),
    }
    for key, (_, answers, _, _) in cases.items():
        service.answers[f"/{key}"] = answers
    service.answers["/hangs"] = [asyncio.Event()]
    service.answers["/later"] = [(429, {"Retry-After": "3600"}, b"")]

    outcomes = await asyncio.gather(*(outcome_of(client, job, key) for key, (job, *_) in cases.items()))

    for outcome, (key, (_, _, wanted, calls)) in zip(outcomes, cases.items(), strict=True):
        assert wanted in (outcome.error or outcome.state), key
        assert sum(call.target == f"/{key}" for call in service.calls) == calls, key
    assert outcomes[4].result == {"a": 1}
    assert not service.to("/elsewhere")
    assert "timed out" in (await outcome_of(client, "impatient", "hangs")).error

    first, second = (call.headers for call in service.to("/408"))
    assert first["idempotency-key"] == second["idempotency-key"] != service.to("/429")[0].headers["idempotency-key"]
    assert (first["inturn-attempt"], second["inturn-attempt"]) == ("1", "2")
    await outcome_of(client, "call", "408")
    assert int(service.to("/408")[2].headers["inturn-fence"]) > int(first["inturn-fence"])

    before = time.time()
    status = await reaches(await client.submit("call", key="later"), "retrying")
    assert status.until.timestamp() >= before + 3599


def test_retry_after_is_honoured_for_an_hour_unless_the_file_says_how_long(load_text):
    app = load_text("""
        name = "app"
        jobs.call.steps = [
            { name = "default", get = "http://a.test" },
            { name = "counted", get = "http://a.test", retry = 5 },
            { name = "patient", get = "http://a.test", retry.within = "1d" },
        ]
    """)

    def next_tries(minutes):
        return [step.retry.next_try(1, 0, minutes * 60_000, asked_for=60_000) for step in app.steps]

    assert next_tries(59) == [3_600_000] * 3
    assert next_tries(60) == [None, None, 3_660_000]
    assert next_tries(24 * 60) == [None] * 3


def test_retry_after_is_seconds_or_a_date():
    assert retry_after("120") == 120
    assert retry_after("0") == retry_after("Wed, 21 Oct 2015 07:28:00 GMT") == 1
    assert 3000 < retry_after(formatdate(time.time() + 3600, usegmt=True)) <= 3600
    assert retry_after("9" * 400) == LONGEST_RETRY_AFTER
    assert [retry_after(text) for text in ("", "soon", "nan", "-5")] == [None] * 4


async def test_an_always_step_runs_after_success_failure_and_cancel(start, service, client):
    await start("""
        [jobs.upgrade]
        args.pause = { type = "string", default = "1ms" }
        steps = [
            { name = "flash", post = "/{{ key }}/flash" },
            { sleep = "{{ args.pause }}" },
            { name = "restore", post = "/{{ key }}/restore", json = ["{{ steps.flash.slot ?? 0 }}"], always = true },
            { name = "announce", post = "/{{ key }}/announce" },
            { name = "unlock", post = "/{{ key }}/unlock", always = true },
        ]
    """)
    restoring = asyncio.Event()
    service.answers["/good/flash"] = [(200, {}, b'{"slot": 2}')]
    service.answers["/bad/flash"] = [(400, {}, b"")]
    service.answers["/late/restore"] = [restoring]

    assert (await outcome_of(client, "upgrade", "good")).state == "succeeded"
    assert "answered 400" in (await outcome_of(client, "upgrade", "bad")).error
    asleep = await client.submit("upgrade", key="asleep", args={"pause": "1h"})
    await reaches(asleep, "waiting")
    assert not service.to("/asleep/restore")
    late = await client.submit("upgrade", key="late")
    await service.called("/late/restore")
    for job in (asleep, late):
        await job.cancel()
    assert not service.to("/late/unlock"), "the cancel cut an always step short"
    restoring.set()
    for job in (asleep, late):
        with pytest.raises(JobCancelled):
            await job.result(PATIENCE)

    def seen(key):
        return [call.target.rpartition("/")[2] for call in service.to(f"/{key}/")]

    assert seen("good") == ["flash", "restore", "announce", "unlock"]
    assert seen("bad") == seen("asleep") == seen("late") == ["flash", "restore", "unlock"]
    assert [service.to(f"/{key}/restore")[0].json for key in ("good", "bad")] == [[2], [0]]


async def test_a_step_waits_for_its_callback_while_the_key_waits_for_it(start, service, client):
    await start("""
        [jobs.ask]
        result = "{{ steps.ask.price }}"
        steps = [{ name = "ask", post = "/ask", json = "{{ callback.serial }}", callback = "vendor" }]
        [jobs.follow]
        result = "{{ steps.wait }}"
        steps = [
            { name = "order", post = "/order" },
            { name = "wait", callback = { source = "vendor", serial = "{{ steps.order.number }}" } },
        ]
        [jobs.hopeless]
        steps = [{ name = "wait", callback = { source = "vendor", serial = "never", timeout = "10ms" } }]
    """)
    service.answers["/order"] = [(200, {}, b'{"number": 17}')]
    asking, following = [await client.submit(job, key="k") for job in ("ask", "follow")]
    serial = (await service.called("/ask")).json
    await reaches(asking, "waiting")
    assert not service.to("/order")

    await client.deliver("vendor", serial, b'{"price": 9}')
    await client.deliver("vendor", 17, b"shipped")

    assert [await job.result(PATIENCE) for job in (asking, following)] == [9, "shipped"]
    assert len(service.calls) == 2
    with pytest.raises(JobFailed, match="No callback"):
        await (await client.submit("hopeless", key="k")).result(PATIENCE)


async def test_secrets_stay_out_of_logs_errors_and_dead_letters(
    start, service, client, dead_letters, logs, caplog, monkeypatch
):
    secret = 'hunter2/"x y'
    monkeypatch.setenv("TOKEN", secret + "\n")
    caplog.set_level(logging.INFO)
    await start("""
        auth = { user = "me", password = "{{ secret.TOKEN }}" }
        [jobs.leak]
        steps = [
            { name = "echo", get = "/echo", headers = { X-Token = "{{ secret.TOKEN }}" } },
            { name = "use", post = "/{{ key }}?t={{ secret.TOKEN }}", json = "{{ steps.echo }}", retry = 1 },
        ]
    """)
    basic = b64encode(f"me:{secret}".encode()).decode()
    service.answers["/echo"] = [(200, {}, json.dumps({"token": secret}).encode())]
    service.answers["/refused"] = [
        (401, {}, f"{secret} {json.dumps(secret)} {quote(secret, safe='')} {basic} &signature={'f' * 64}".encode())
    ]
    service.answers["/dropped"] = ["drop"]

    errors = [(await outcome_of(client, "leak", key)).error for key in ("refused", "dropped")]

    assert service.calls[0].headers["x-token"] == secret
    assert service.calls[0].headers["authorization"] == f"Basic {basic}"
    assert errors[0].endswith('answered 401: *** "***" *** *** &signature=***')
    everything = repr([errors, await dead_letters(2), logs, caplog.text])
    assert "answered 401" in repr(logs)
    assert "hunter2" not in everything
    assert basic not in everything
