"""Jobs that format 1's release left halfway finish as they would have: nothing repeated, and with the same keys."""

import json
import sys
from collections import Counter

import pytest

from inturn import Diverged, InturnError
from tests.formats.mid_flight.scene import FOLDER, go_on, reopened


def upgraded(*devices):
    return [[f"did drain {device}", f"did flash {device}", f"did check {device}"] for device in devices]


RESULTS = {
    "gathered": upgraded("a", "b", "c"),
    "later_call_first": ["did slow", "did quick"],
    "grouped": upgraded("a", "b", "c"),
    "alike": 3,
    "bounded": upgraded("a", "b"),
    "gave_up": "did fall back",
    "nested": [[upgraded("x1", "x2"), "did leave x"], [upgraded("y1", "y2"), "did leave y"]],
    "pooled": {item: f"did {item}" for item in "abcdefg"},
    "throttled": [f"did {item}" for item in "abcde"],
    "raced_step_won": ["did ship", "did close"],
    "raced_sleep_won": ["did call off", "did close"],
    "retried": ["did before", "did reboot", "did after"],
    "retried_in_helper": [["did drain a", "did reboot a"], *upgraded("b"), ["did drain c", "did reboot c"]],
    "retried_whole": "did everything",
    "caught": ["refuse", "did plan B", "did report"],
    "polling": ["00:04", "00:08", "00:12", "00:16"],
    "dated": ["07 00:00", [[0, 5], [0, 5]], 5],
    "called_back": ["did use first answer", "did use early answer", "did use late answer"],
    "made_up_serial": ["answer a", "answer b", "answer c"],
    "unanswered": "did chase",
    "charged": ["did deposit", "did reconcile"],
    "succeeded_but_cleaning": "did flash",
    "resumable": [upgraded("a", "b"), "did commit", "did announce"],
}
# The state, and the steps that are still owed.
STOPPED = {
    "cancelled": ("cancelled", {"undrain", "sign off"}),
    "cancelled_backing_off": ("cancelled", {"undrain", "sign off"}),
    "cancelled_in_helpers": ("cancelled", {"undrain a", "undrain b"}),
    "failed": ("failed", {"undrain a"}),
    "failed_backing_off": ("failed", {"undrain a"}),
    "failed_in_helper": ("failed", {"undrain a"}),
}
KEYS = [*RESULTS, *STOPPED]
# Format 1 named a helper under `wait_for` in one way up to Python 3.11, and in another since.
THIS_PYTHON, OTHER_PYTHON = ("shapes-3.11", "shapes-3.14")[:: 1 if sys.version_info < (3, 12) else -1]


def released(fixture, when):
    attempts = json.loads((FOLDER / fixture / "attempts.json").read_text())
    return [each for each in attempts if each["when"] == when]


def of(key, attempts):
    return [each for each in attempts if each["key"] == key]


@pytest.fixture(scope="module")
def fixture():
    return THIS_PYTHON


@pytest.fixture(scope="module")
def finished(fixture):
    """Each job's status, and the attempts at steps since the fixture was opened."""
    attempts = []
    with reopened(fixture, attempts) as test:
        go_on(test, released(fixture, "before"), attempts)
        return {key: test.job(key, "1").status() for key in KEYS}, attempts


def test_every_job_in_the_fixture_is_checked(fixture):
    assert {each["key"] for each in released(fixture, "before")} == set(KEYS)


@pytest.mark.parametrize("key", RESULTS)
def test_the_job_gets_its_result(finished, key):
    status = finished[0][key]
    assert (status.state, status.error, status.result) == ("succeeded", None, RESULTS[key])


@pytest.mark.parametrize("key", STOPPED)
def test_the_job_finishes_its_cleanup_and_nothing_else(finished, key):
    statuses, attempts = finished
    assert (statuses[key].state, {each["what"] for each in of(key, attempts) if each.get("finished")}) == STOPPED[key]
    assert statuses[key].state == "cancelled" or "no flash" in statuses[key].error


@pytest.mark.parametrize("key", KEYS)
def test_no_recorded_step_runs_again_and_the_rest_get_the_keys_that_the_release_gave(fixture, finished, key):
    def tally(attempts):
        return Counter((each["what"], each["attempt"], each["idempotency_key"]) for each in of(key, attempts))

    recorded = tally(each for each in released(fixture, "before") if each.get("finished"))
    assert not recorded & tally(finished[1])
    assert tally(finished[1]) == tally(released(fixture, "after"))


def test_a_helper_that_another_python_named_stops_its_job_and_repeats_nothing():
    attempts = []
    with pytest.raises(Diverged, match='job "bounded"'), reopened(OTHER_PYTHON, attempts) as test:
        go_on(test, released(OTHER_PYTHON, "before"), attempts)
    assert of("bounded", attempts) == []


def test_a_helper_whose_name_hashed_a_live_object_finishes_or_stops_but_repeats_nothing():
    attempts = []
    try:
        with reopened("live-object", attempts) as test:
            result = test.job("live_object", "1").result()
    except InturnError as error:
        assert (type(error).__name__, attempts) == ("Diverged", [])
    else:
        assert result == [[f"did configure {host}", f"did commit {host}"] for host in "ab"]
        assert sorted(each["what"] for each in attempts) == ["commit a", "commit b"]
