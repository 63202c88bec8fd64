"""`when`, `until` and `fail_if`."""

import json
import re
import threading
from collections import defaultdict
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from inturn import Fail
from inturn.declarative import AppFileError
from inturn.declarative.conditions import Condition
from inturn.testing import TestApp
from tests.parsers.mutations import mutations
from tests.support.commands import ROOT
from tests.support.signals import PATIENCE, reaches

MANUAL = (ROOT / "docs/toml-apps.md").read_text().partition("## Conditions")[2]
REBUILD = 'name = "fleet"\npartitions = 1\n' + re.search(r"```toml\n(.*?)```", MANUAL, re.S)[1]
RUNNING, DONE = {"state": "running"}, {"state": "done"}


@pytest.fixture
def vendor(monkeypatch):
    """A service in a thread, as a TestApp blocks the test's. The last of a path's answers repeats."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            server.paths.append(self.path)
            server.keys.append(self.headers["idempotency-key"])
            waiting = server.answers[self.path]
            answer = waiting.pop(0) if len(waiting) > 1 else waiting[0]
            status, body = answer if isinstance(answer, tuple) else (200, answer)
            self.send_response(status)
            self.send_header("content-length", str(len(text := json.dumps(body).encode())))
            self.end_headers()
            self.wfile.write(text)

        do_GET = do_POST = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.keys = [], []
        server.answers = defaultdict(lambda: [{}], {"/devices/k/rebuild": [{"task": 7}], "/tasks/7": [DONE]})
        monkeypatch.setenv("VENDOR_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def rebuild(test, wipe=False):
    return test.submit("rebuild", key="k", args={"wipe": wipe})


@pytest.mark.parametrize("wipe", [True, False])
def test_a_step_runs_only_when_its_condition_holds(load_text, vendor, wipe):
    with TestApp(load_text(REBUILD)) as test:
        job = rebuild(test, wipe)
        job.result()
        assert job.steps == ["wipe"] * wipe + ["start", "finish"]


@pytest.mark.parametrize("max_waiting", [0, 10])
def test_polling_goes_on_through_crashes_and_repeats_no_poll(load_text, vendor, max_waiting):
    # The second looks like what a poll records.
    vendor.answers["/tasks/7"] = [RUNNING, RUNNING | {"since": 1, "wait": 1}, RUNNING, DONE | {"wait": 1}]
    text = REBUILD.replace("args = {", 'result = "{{ steps.finish }}"\nargs = {')
    with TestApp(load_text(text), max_waiting=max_waiting) as test:
        began, job = test.now, rebuild(test)
        test.advance("45s")
        assert job.state == "waiting"
        test.crash()
        assert job.result() == DONE | {"wait": 1}
        assert timedelta(seconds=90) <= test.now - began < timedelta(seconds=95)
    assert vendor.paths == ["/devices/k/rebuild", *4 * ["/tasks/7"]]
    assert len(set(vendor.keys)) == 5


def test_polling_ends_in_time_with_the_last_answer_and_still_cleans_up(load_text, vendor):
    vendor.answers["/tasks/7"] = [(202, RUNNING)]
    cleanup = '[[jobs.rebuild.steps]]\nname = "undo"\npost = "/undo"\nalways = true\nwhen = "steps.finish is undefined"'
    with TestApp(load_text(REBUILD.replace('"2h"', '"70s"') + cleanup)) as test:
        error = rebuild(test).outcome().error
    assert 'is still false after 1m10s. GET /tasks/{{ steps.start.task }} answered 202: {"state": "running"}' in error
    assert vendor.paths[1:] == [*4 * ["/tasks/7"], "/undo"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace('"30s"', '"5s"').replace('"2h"', '"1h"'),
        lambda text: text.replace("== 'done'", "in ['done']"),
        lambda text: text.partition("until =")[0],
    ],
)
def test_a_job_that_polls_follows_an_edited_file(load_text, vendor, edit):
    vendor.answers["/tasks/7"] = [RUNNING, RUNNING, DONE]
    with TestApp(load_text(REBUILD)) as test:
        job = rebuild(test)
        test.advance("45s")
        test.deploy(load_text(edit(REBUILD)))
        assert job.outcome().state == "succeeded"
    assert vendor.paths.count("/tasks/7") == 3


@pytest.mark.parametrize(
    ("path", "answer", "message"),
    [
        ("/devices/k/rebuild", {"errcode": 45009}, 'is true. POST /devices/{{ key }}/rebuild answered 200: {"errcode"'),
        ("/tasks/7", DONE | {"errcode": 1}, "answer.errcode"),
        ("/tasks/7", {"state": "failed", "token": "s3cret"}, '{"state": "failed", "token": "***"}'),
        ("/tasks/7", {"State": "done"}, 'cannot be decided: there is no "state". Did you mean "State"? GET'),
    ],
)
def test_a_bad_answer_with_a_good_status_fails_the_step_at_once(load_text, vendor, monkeypatch, path, answer, message):
    monkeypatch.setenv("TOKEN", "s3cret")
    vendor.answers[path] = [answer]
    text = REBUILD.replace("[services.vendor]", '[services.vendor]\nheaders.x-token = "{{ secret.TOKEN }}"')
    with TestApp(load_text(text)) as test:
        assert message in rebuild(test).outcome().error
        assert "s3cret" not in repr(test.dead_letters)
    assert vendor.paths.count(path) == 1 and vendor.paths[-1] == path


def test_a_step_can_turn_off_its_services_check(load_text, vendor):
    vendor.answers["/devices/k/wipe"] = [{"errcode": 1}]
    with TestApp(load_text(REBUILD.replace("when =", "fail_if = false\nwhen ="))) as test:
        assert rebuild(test, True).outcome().state == "succeeded"


@pytest.mark.parametrize(("body", "state"), [('{"ok": true}', "succeeded"), ('{"ok": false}', "failed")])
def test_a_callbacks_body_can_fail_its_step(load_text, body, state):
    step = 'name = "wait"\ncallback = { source = "v", serial = "1", fail_if = "not answer.ok" }'
    with TestApp(load_text(f'name = "a"\n[[jobs.j.steps]]\n{step}')) as test:
        job = test.submit("j", key="k")
        test.deliver("v", "1", body)
        assert job.outcome().state == state


@pytest.mark.partitions(1)
async def test_a_cancel_ends_the_polling_on_a_real_broker(start, service, client):
    service.answers["/task"] = [(202, {}, b""), (202, {}, b""), (200, {}, b"")]
    await start("""
        [[jobs.quick.steps]]
        name = "poll"
        get = "/task"
        until = "status == 200"
        every = "10ms"
        within = "40s"
        [[jobs.slow.steps]]
        name = "poll"
        get = "/never"
        until = false
        every = "30m"
    """)
    await (await client.submit("quick", key="a")).result(PATIENCE)
    slow = await client.submit("slow", key="b")
    await reaches(slow, "waiting")
    await slow.cancel()
    assert (await slow.outcome(PATIENCE)).state == "cancelled"
    assert (len(service.to("/task")), len(service.to("/never"))) == (3, 1)


ANSWER = {"answer": {"items": [1, 2], "code": "7", "error": None, "text": "{{ 1 }}", "a-b": True}}
TRUE = [
    "answer.items | length == 2 and answer.items[-1] * 2 == 4",
    "answer.code | int == 7 and answer.code != 7",
    "answer.error == null and answer.error is none",
    "answer.absent.deeper[0] is not defined",
    "answer.absent.deeper | default(0) == 0",
    "answer.text == '{{ 1 }}'",
    "answer['a-b']",
    "answer.error is not defined and answer.error is undefined and answer.error | default('') == ''",
    "answer.code is defined and answer.code | default('') == '7'",
    "(answer['a-b'] or answer.absent) and not (false and answer.code)",
    "answer.__class__ is undefined and answer.keys is undefined",
    "'code' in answer\n  and answer.code | lower not in ['1', '2']",
]


@pytest.mark.parametrize("source", TRUE)
def test_an_expression_reads_data_and_nothing_else(source):
    assert Condition("when", source).holds(ANSWER) is True
    assert Condition("when", f"not ({source})").holds(ANSWER) is False


@pytest.mark.parametrize(
    "source",
    [
        *("answer.absent", "answer.absent != 0", "not answer.absent", "answer.absent is not none", "answer.code"),
        *("answer.code > 5", "answer.text | int == 0", "answer.code * 9 == ''", "answer.items[2] == 1", "1 / 0 > 1"),
        *("answer.code and true", "answer.code or true", "not answer.code", "not answer.error", "not answer.items"),
        *("true if answer.code else false", "(true and answer.code) == '7'", "(answer.error or 1) == 1"),
    ],
)
def test_what_would_be_a_guess_fails(source):
    with pytest.raises(Fail, match="cannot be decided"):
        Condition("when", source).holds(ANSWER)


@pytest.mark.parametrize("when", ["args.note is defined", "args.note | default('') != ''"])
def test_an_optional_argument_that_is_left_out_counts_as_missing(load_text, when):
    job = f'[jobs.j]\nargs.note.optional = true\n[[jobs.j.steps]]\nsleep = "1h"\nwhen = "{when}"'
    with TestApp(load_text(f'name = "fleet"\npartitions = 1\n{job}')) as test:
        assert test.submit("j", key="without").state == "succeeded"
        assert test.submit("j", key="with", args={"note": "x"}).state == "waiting"


MISTAKES = [
    ('when = "{{ args.n == 1 }}"', r"steps\[3\]\.when: .*Leave out the braces"),
    ('when = "args.n = 1"', 'Compare with "=="'),
    ('when = "args.n > 1 && args.n < 3"', 'Write "and"'),
    ('when = "args.n >"', "cannot be read"),
    ('when = ""', "cannot be read"),
    ("when = 1", "must be text"),
    ('when = "args.n + 1"', "never true or false"),
    ('when = "args.m == 1"', "names no argument"),
    ('when = "n == 1"', '"n" is unknown'),
    ('when = "key == core"', "text goes in quotes"),
    ('when = "answer.ok"', '"answer.ok" is unknown'),
    ('when = "steps.third.ok"', "names no earlier step"),
    ('when = "steps.pre-check.ok == 1"', r"steps\['pre-check'\]"),
    ('when = "steps.maybe.ok"', "may not have run"),
    ("when = \"steps['pre-check'].ok\"\nalways = true", "may not have run"),
    ('json = "{{ steps.maybe }}"', 'has a "when".*fallback'),
    ("when = \"env.MODE == 'x'\"", "a replay could find another value"),
    ('when = "[true, false] | random"', 'no filter "random"'),
    ('fail_if = "answer | lenght > 0"', r'steps\[3\]\.fail_if: .*Did you mean "length"'),
    ('fail_if = "len(answer) > 0"', "calls no functions"),
    ('fail_if = "9 ** 9 ** 9 > 0"', "powers"),
    (f'fail_if = "{"(" * 400}true{")" * 400}"', "nested"),
    (f'fail_if = "{"not " * 60}true"', "nested"),
    (f'fail_if = "{"x" * 1001}"', "longer than"),
    ('failed_when = "true"', 'Did you mean "fail_if"'),
    ('every = "1s"', 'needs "until"'),
    ('until = "status == 200"\nevery = 0', "longer than zero"),
    ('until = "status == 200"\nevery = "1s"\nwithin = "1d"', "could poll 86,400 times"),
    ('until = "status == 200"\nat_most_once = true', "repeats the call"),
    ('until = "status == 200"\ncallback = "v"', "repeats the call"),
]


@pytest.mark.parametrize(("lines", "cause"), MISTAKES, ids=[lines[:40] for lines, _ in MISTAKES])
def test_a_mistake_is_refused_when_the_file_loads(load_text, lines, cause):
    step = '[[jobs.j.steps]]\npost = "http://service.test/"\nname = '
    text = f'name = "a"\njobs.j.args.n = "int"\n{step}"pre-check"\n{step}"maybe"\nwhen = true\n{step}"third"\n{lines}'
    with pytest.raises(AppFileError, match=cause):
        load_text(text)


def test_a_damaged_expression_is_refused_or_decided_or_fails_its_step():
    decided = 0
    for source in mutations(TRUE, 1500):
        try:
            condition = Condition("when", source)
        except ValueError:
            continue
        try:
            decided += condition.holds(ANSWER) in (True, False)
        except Fail:
            continue
    assert decided > 20
