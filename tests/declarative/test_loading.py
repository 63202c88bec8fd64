import tomllib
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from inturn import Fail, InvalidRequest
from inturn.declarative import AppFileError, load
from inturn.declarative.address import Address
from inturn.declarative.templates import parse
from tests.parsers.mutations import mutations

EXAMPLE = (Path(__file__).parents[2] / "examples/fleet.toml").read_text()
EVERYTHING = """
name = "shop"
partitions = 4
[jobs.ship]
description = "Ships an order."
args = { order-id = "string", speed = { choices = ["slow", "fast"], default = "slow" } }
timeout = "1h"
expires = "2h"
concurrency = 5
rate = "10/s"
on_failure = "pause"
webhook = "audit"
steps = [{ name = "book", post = "https://carrier.test/{{ args.order-id }}", json.at = 2030-01-01, retry = 7 }]
[webhooks.audit]
url = "https://audit.test/in"
retry = { within = "1d" }
[hooks.paid]
job = "ship"
key_field = "customer"
arg_fields = { order-id = "order" }
delay = "2m"
[hooks.carrier]
serial_field = "ref"
[schedules.weekly]
job = "ship"
cron = "0 6 * * MON"
timezone = "Europe/Oslo"
args = { order-id = 1 }
"""


def described(app):
    return (
        app.name,
        {name: (job.arguments.names, job.on_failure) for name, job in app.jobs.items()},
        [(step.name, step.timeout, step.retry) for step in app.steps],
        {name: (schedule.key, schedule.args) for name, schedule in app.schedules.items()},
    )


def test_a_file_sets_what_the_python_api_can(load_text):
    app = load_text(EVERYTHING)
    job = app.jobs["ship"]
    (own,) = job.limits
    assert (app.partitions, job.timeout, job.expires, own.concurrency) == (4, 3600, "2h", 5)
    assert own.rate.most / own.rate.millis * 1000 == 10
    assert (job.on_failure, job.webhook, app.steps[0].retry.attempts) == ("pause", "audit", 7)
    assert job.arguments.check({"order-id": 12}) == {"order-id": "12", "speed": "slow"}
    with pytest.raises(InvalidRequest, match="speed"):
        job.arguments.check({"order-id": "1", "speed": "warp"})
    assert (app.webhooks["audit"].url, app.webhooks["audit"].retry.within) == ("https://audit.test/in", "1d")
    assert (app.hooks["paid"].delay, app.hooks["carrier"].serial_field) == ("2m", "ref")
    assert app.schedules["weekly"].args == {"order-id": 1}


@pytest.mark.parametrize(
    ("sample", "right", "wrong", "message"),
    [
        (EXAMPLE, 'timeout = "20m"', 'timeuot = "20m"', 'steps[2]: Unknown key "timeuot". Did you mean "timeout"?'),
        (EXAMPLE, 'timeout = "20m"', 'timeout = "20 lightyears"', "jobs.upgrade.steps[2].timeout: "),
        (EXAMPLE, 'timeout = "20m"', "timeout = 20m", "at line 26"),
        (EXAMPLE, '"fleet"', "\u201cfleet\u201d", "curly quotes"),
        (EXAMPLE, "name = ", "name =\u00a0", "no-break spaces"),
        (EXAMPLE, "[schedules.", "[schedule.", 'Did you mean "schedules"?'),
        (EXAMPLE, "args.version", "args.verison", "steps[2].json: {{ args.verison }} names no argument"),
        (EXAMPLE, "args.version", "version", 'Did you mean "args.version"?'),
        (EXAMPLE, "steps.report", "steps.reprot", 'Did you mean "report"?'),
        (EXAMPLE, "{{ key }}/drain", "{{ steps.flash }}", "names no earlier step"),
        (EXAMPLE, "{{ key }}/drain", "{key}", 'Did you mean "{{ key }}"?'),
        (EXAMPLE, "{{ env.DEVICES_URL }}", "${DEVICES_URL}", 'Did you mean "{{ env.DEVICES_URL }}"?'),
        (EXAMPLE, "{{ key }}/drain", "{{ key", "cannot be read"),
        (EXAMPLE, "{{ key }}/drain", "{{ callback.url }}", "has a callback"),
        (EXAMPLE, "{{ key }}/restore", "{{ steps.flash.slot }}", "Give the placeholder a fallback"),
        (EXAMPLE, "steps.report.version", "secret.X", "Here it would be stored"),
        (EXAMPLE, "{{ env.DEVICES_URL }}", "http://{{ key }}.test", "services.devices.url: {{ key }} would let a job"),
        (EXAMPLE, "{{ env.DEVICES_URL }}", "http://a.test{{ key }}", "choose the host"),
        (EXAMPLE, "{{ env.DEVICES_URL }}", "http://me:pw@a.test", "Keep the password out"),
        (EXAMPLE, "{{ env.DEVICES_URL }}", "a.test:80", "must start with http"),
        (EXAMPLE, '"/devices/{{ key }}/drain"', '"{{ key }}"', "choose the host"),
        (EXAMPLE, "Authorization =", "Host =", "headers.Host: inturn sets this header itself"),
        (EXAMPLE, 'name = "drain"', 'name = "drain"\nservice = "device"', 'Did you mean "devices"?'),
        (EXAMPLE, 'name = "drain"', 'name = "flash"', 'already has a step named "flash"'),
        (EXAMPLE, 'name = "drain"', 'name = "drain"\nsleep = 1', "A step does one thing"),
        (EXAMPLE, 'name = "flash"', 'name = "flash"\nat_most_once = true', "never repeated"),
        (EXAMPLE, 'key = "lab-1"', "key = 1.10", "nightly.key: It must be text, in quotes"),
        (EXAMPLE, "Authorization =", "Version = 1.10, Authorization =", "headers.Version: It must be text"),
        (EXAMPLE, 'name = "drain"', 'name = "drain"\nretry = true', "retry.attempts: It must be a number"),
        (EXAMPLE, 'name = "drain"', 'name = "drain"\njson = \'{"a": 1}\'', "would be sent as one string"),
        (EXAMPLE, '"string"', '"strnig"', 'Did you mean "string"?'),
        (EXAMPLE, 'job = "upgrade"', 'job = "upgrde"', 'schedules.nightly: No job named "upgrde"'),
        (EXAMPLE, '{ version = "nightly" }', "{}", 'schedules.nightly: Job "upgrade": The argument "version"'),
        (EVERYTHING, 'webhook = "audit"', 'webhook = "adit"', 'Did you mean "audit"?'),
        (EVERYTHING, 'default = "slow"', 'default = "warp"', "jobs.ship.args.speed: The default does not fit"),
        (EVERYTHING, '{ order-id = "order" }', '{ orderid = "order" }', "hooks.paid: "),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_mistake_names_its_line_or_key(load_text, sample, right, wrong, message):
    with pytest.raises(AppFileError, match=r"app\.toml: ") as raised:
        load_text(sample.replace(right, wrong))
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + EXAMPLE.replace("\n", "\r\n"),
        EXAMPLE.replace("\n", "\r"),
        EXAMPLE.replace("\n", "  \n\n\t").rstrip(),
        EXAMPLE.replace("timeout =", "Timeout =").replace("post =", "POST =").replace('"string"', '"String"'),
        EXAMPLE.replace("{{ ", "{{").replace(" }}", "}}").replace("attempts = 5", 'attempts = "5"'),
    ],
    ids=["windows", "cr", "spaces", "letter case", "tight"],
)
def test_a_file_as_people_save_it_loads_the_same(load_text, saved):
    assert described(load_text(saved)) == described(load_text(EXAMPLE))


def test_a_file_that_cannot_be_read_says_why(load_text, tmp_path):
    for content, message in [
        (EXAMPLE.encode("utf-16"), "Save it again as UTF-8"),
        ("#" * 2_000_000, "longer than"),
        *(("a = " + "[" * depth + "]" * depth, "nested too deeply") for depth in (100, 5000)),
        ('name = "a"', "no jobs"),
    ]:
        with pytest.raises(AppFileError, match=message):
            load_text(content)
    with pytest.raises(AppFileError, match="No such file"):
        load(tmp_path / "absent.toml")


async def test_a_worker_does_not_start_without_its_environment(load_text, monkeypatch):
    app = load_text(EXAMPLE)
    monkeypatch.delenv("DEVICES_TOKEN", raising=False)
    monkeypatch.setenv("DEVICES_URL", "hunter2@nowhere")
    with pytest.raises(AppFileError, match=r"headers\.Authorization: The environment variable DEVICES_TOKEN is not"):
        await app.lifespan().__aenter__()
    monkeypatch.setenv("DEVICES_TOKEN", "t")
    with pytest.raises(AppFileError, match=r"must start with http.*DEVICES_URL") as raised:
        await app.lifespan().__aenter__()
    assert "hunter2" not in str(raised.value)


def test_a_damaged_file_loads_or_is_refused_cleanly(load_text):
    loaded = refused = 0
    for text in mutations([EXAMPLE, EVERYTHING], 1000):
        with suppress(tomllib.TOMLDecodeError):
            tomllib.loads(text)
            try:
                loaded += bool(load_text(text))
            except AppFileError:
                refused += 1
    assert min(loaded, refused) > 50


def test_a_damaged_url_template_is_refused_or_keeps_its_host():
    samples = ['http://a.test/v1/{{ key }}/x?q={{ args.a[0] ?? "z" }}', '{{ env.BASE }}/{{ id }}.json?{{ "{{" }}']
    filled = 0
    for source in mutations(samples, 5000):
        hosts = set()
        with suppress(ValueError, Fail):
            address = Address.of(parse(source))
            for value in ("x", "@evil.test/", ".evil.test", "//evil.test:1/../"):
                values = {"key": value, "id": value, "args": {"a": [value]}, "env": {"BASE": "https://b.test/api"}}
                url = address.fill(values, [])
                hosts.add((url.scheme, url.netloc, url.raw_path.count(b"/")))
            filled += 1
        assert len(hosts) <= 1, source
    assert filled > 500


def test_any_value_arrives_in_its_own_segment_and_query_field():
    address = Address.of(parse("http://a.test/v1/{{ key }}/end?q={{ key }}"))
    for value in mutations(["sw-17", "../..", "a/b?c=d#e", "%2e%2E"], 3000):
        if value not in ("", ".", "..") and "\ud800" not in value:
            url = httpx.URL(str(address.fill({"key": value}, [("r", value)])))
            assert url.raw_path.count(b"/") == 3
            assert (url.host, url.path, dict(url.params)) == ("a.test", f"/v1/{value}/end", {"q": value, "r": value})
