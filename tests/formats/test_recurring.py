"""What schedules and campaigns store keeps its names, and runs that format 1 left halfway go on."""

import json

import pytest

from inturn.recipes.campaigns.batch import BatchResult, BatchSpec, FailedAttempt, Progress
from inturn.recipes.campaigns.items import Item
from inturn.testing import TestApp
from inturn.wire import campaign_run, schedules
from tests.formats import stored
from tests.formats.campaigns.app import DEVICES, REOPENED, USERS, build
from tests.formats.campaigns.generate import FOLDER

FIELDS = {
    campaign_run.CampaignRun: """id job at args instance timezone started deadline dry_run ended tokens counting total
        position reading read_attempts first_read_failure read_again_at source_failed turn paused stop slowed_until
        error serial backlog children rests items_per_lane wave waves submitted sent failed skipped retrying marks
        status previous""",
    campaign_run.Chunk: "serial left singly",
    campaign_run.Child: "key items retries lanes seated is_wait gave_back",
    campaign_run.Position: "cursor pages items seen landmark first exhausted",
    campaign_run.Command: "verb run turn",
    BatchSpec: "at args instance timezone run deadline lanes rate conductor serial",
    BatchResult: "sent failed skipped again left given_back suspects error slowed_until rested_at pace",
    schedules.Entry: "kind cron timezone job key args expires",
    schedules.ScheduleState: "rule after next last last_id paused",
    schedules.EndedFiring: "id state error failures",
    schedules.StoredSchedule: "entry state timer ended version",
    schedules.Manifest: "schedules campaigns",
    schedules.Version: "manifest badge announced gone_since",
    schedules.Calendar: "versions progress restarts",
}


@pytest.mark.parametrize("model", FIELDS, ids=lambda model: model.__name__)
def test_a_model_is_stored_under_these_names(model):
    written = model.model_construct(**dict.fromkeys(model.model_fields)).model_dump(warnings=False)
    assert list(written) == FIELDS[model].split()


def test_items_and_a_batchs_progress_are_stored_in_this_order_and_under_these_names():
    assert Item._fields == ("position", "attempts", "first_failure", "json")
    assert FailedAttempt._fields == ("place", "attempts", "first_failure", "due")
    assert " ".join(Progress.__slots__) == "next redo sent failed skipped again error slowed_until gave_back"


def test_a_campaign_and_a_rollout_of_format_1_go_on_and_miss_nobody():
    before, after = json.loads((FOLDER / "sent.json").read_text()), []
    test = TestApp(build(after), now=REOPENED)
    stored.load(test._harness.broker, stored.read(FOLDER))
    with test:
        remind, firmware = (test.wait(test.client.campaign(name).wait()) for name in ("remind", "firmware"))
        assert (remind.state, remind.sent, remind.failed) == ("succeeded", USERS - 1, 1)
        assert (firmware.state, firmware.sent, firmware.wave) == ("succeeded", DEVICES, 3)
        assert [each.item for each in test.failures("remind").failures] == [1]
        test.advance("1h")
        (letter,) = test.dead_letters
        test.retry(letter.key, letter.id).result()
    keys = {tuple(each) for each in before + after}
    assert len(keys) == len(dict(keys)) == USERS + DEVICES, "each was reached, and a repeat had the same key"
    assert len(before + after) - len(keys) < len(before) / 2, "only what the two lost batches had not recorded"
