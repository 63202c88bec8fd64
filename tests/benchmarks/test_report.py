import json
from dataclasses import replace

import pytest

from bench import chart, report
from bench.__main__ import publish
from bench.case import AtMostTimes, Limit, Ratio
from bench.cases import CASES
from bench.contenders import CONTENDERS, ORDERED, RESTATE
from bench.runner import new_entry
from bench.trial import CHECKOUT

BY_NAME = {case.name: case for case in CASES}


def result_of(figure, **values):
    entries = {contender.name: new_entry(contender) for contender in CONTENDERS if contender.name in values}
    for name, entry in entries.items():
        entry["runs"] = [{figure: values[name], "finished": 1, "given": 1}]
    return {"date": "2027-01-01", "machine": "a machine", "runs": 1, "scale": 1, "contenders": entries}


@pytest.mark.parametrize(
    ("target", "row"),
    [
        (Ratio(2, RESTATE), "| 2x Restate | 3.00x Restate | met |"),
        (Ratio(2, ORDERED), "| 1.50x DBOS | **missed** |"),
        (AtMostTimes(2, ORDERED), "| 3.00x Restate | **missed** |"),
        (AtMostTimes(2, "DBOS"), "| At most 2x DBOS | 1.50x DBOS | met |"),
        (Ratio(2, "Dramatiq"), "| no such peer in this run | not judged |"),
        (Limit("order_faults", 0), "| not measured | not judged |"),
    ],
)
def test_a_target_is_judged_against_the_best_peer_that_it_names(target, row):
    case = replace(BY_NAME["end-to-end"], targets=(target,))

    assert row in report.section(case, result_of("rate", inturn=300, restate=100, dbos=200))


def test_the_chart_shows_only_what_is_measured_end_to_end():
    result = result_of("rate", inturn=300, restate=100)

    drawn = chart.draw([(BY_NAME["end-to-end"], result), (BY_NAME["drain"], result)])

    assert BY_NAME["end-to-end"].title in drawn
    assert BY_NAME["drain"].title not in drawn


def test_every_case_has_its_place_in_the_manual():
    page = (CHECKOUT / "docs/benchmarks.md").read_text(encoding="utf-8")

    assert [name for name in BY_NAME if f"<!-- bench:{name} -->" not in page] == []


def test_peers_take_part_only_in_cases_that_exist():
    assert {case for contender in CONTENDERS for case in contender.worker} <= set(BY_NAME)


def test_a_new_section_follows_the_one_before_it(tmp_path):
    (page := tmp_path / "page.md").write_text("<!-- bench:a -->old<!-- /bench:a -->\n\n## Later\n")

    report.write_sections(page, {"a": "first", "b": "second"})

    lines = [line for line in page.read_text().splitlines() if line and not line.startswith("<!--")]
    assert lines == ["first", "second", "## Later"]


def test_a_fresh_result_leaves_the_others_stored(tmp_path):
    publish(tmp_path, {"drain": result_of("rate", inturn=111)})
    publish(tmp_path, {"fleet": result_of("rate", inturn=222)})

    assert set(json.loads((tmp_path / "benchmarks.json").read_text())) == {"drain", "fleet"}
    assert all(f"| inturn | {rate} |" in (tmp_path / "benchmarks.md").read_text() for rate in (111, 222))
