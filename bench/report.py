"""Turn stored results into Markdown. Ratios and verdicts only ever compare runs made together."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from bench.case import AtLeast, AtMostTimes, Case, Column, Limit, Target
from bench.contenders import CONTENDERS, PRODUCT

Result = dict[str, Any]  # one case: how it was run, and an entry for each contender
Entry = dict[str, Any]  # one contender: its description, its runs and its failures


def values(entry: Entry, figure: str) -> list[float]:
    return [run[figure] for run in entry["runs"] if figure in run]


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def cell(entry: Entry, column: Column, with_range: bool) -> str:
    if not (seen := values(entry, column.figure)):
        return "not measured" if entry["runs"] else "failed"
    middle, low, high = (f"{value:,.{column.decimals}f}" for value in (median(seen), min(seen), max(seen)))
    # A fault in one run must not hide behind a median of none.
    return f"{middle} ({low} to {high})" if low != high and (with_range or not median(seen)) else middle


def coverage(entry: Entry) -> str:
    notes = []
    if entry["runs"]:
        finished, given = median(values(entry, "finished")), median(values(entry, "given"))
        notes.append(f"{finished:,.0f} of {given:,.0f}")
        if cut_short := [run["seconds"] for run in entry["runs"] if run["finished"] < run["given"]]:
            notes.append(f"stopped at {median(cut_short):.0f} s")
        if repeats := sum(run.get("repeats", 0) for run in entry["runs"]):
            notes.append(f"{repeats:,} steps repeated")
    if entry["failures"]:
        notes.append(f"failed runs: {len(entry['failures'])}")
    return ", ".join(notes)


def verdict(case: Case, target: Target, product: Entry, entries: list[Entry]) -> list[str]:
    if isinstance(target, Limit | AtLeast):
        plain = Column(target.figure, target.figure.replace("_", " ").capitalize())
        column = next((column for column in case.columns if column.figure == target.figure), plain)
        bound = target.most if isinstance(target, Limit) else target.least
        if not (seen := values(product, target.figure)):
            return [column.heading, "not measured", "not judged"]
        value = (median if bound else max)(seen)
        words, met = ("at most", value <= bound) if isinstance(target, Limit) else ("at least", value >= bound)
        wanted, measured = f"{column.heading}: {words} {bound:,g}", f"{value:,.{column.decimals}f}"
    else:
        is_cost, figure = isinstance(target, AtMostTimes), case.columns[0].figure
        wanted = f"{'At most ' * is_cost}{target.factor:g}x {target.group}"
        peers = [entry for entry in entries if target.group in (entry["group"], entry["label"]) and entry["runs"]]
        if not peers:
            return [wanted, "no such peer in this run", "not judged"]
        best = (min if is_cost else max)(peers, key=lambda entry: median(values(entry, figure)))
        ratio = median(values(product, figure)) / median(values(best, figure))
        measured, met = f"{ratio:.2f}x {best['label']}", ratio <= target.factor if is_cost else ratio >= target.factor
    return [wanted, measured, "met" if met and not product["failures"] else "**missed**"]


def has_peers(case: Case) -> bool:
    return sum(contender.takes_part_in(case.name) for contender in CONTENDERS) > 1


def side_by_side(case: Case, entries: list[Entry]) -> str:
    headings = ["", *(column.heading for column in case.columns), "Jobs finished", "Durability"]
    rows = [
        [
            entry["label"],
            *(cell(entry, column, with_range=column is case.columns[0]) for column in case.columns),
            coverage(entry),
            entry["durability"],
        ]
        for entry in entries
    ]
    return table(headings, rows)


def alone(case: Case, entry: Entry) -> str:
    rows = [[column.heading, cell(entry, column, with_range=True)] for column in case.columns]
    return table(["", "Measured"], rows + [["A run failed", failure] for failure in entry["failures"]])


def section(case: Case, result: Result) -> str:
    entries = list(result["contenders"].values())
    parts = [f"### {case.title}", side_by_side(case, entries) if has_peers(case) else alone(case, entries[0])]
    for product in (entry for entry in entries if entry["group"] == PRODUCT and entry["runs"]):
        verdicts = [verdict(case, target, product, entries) for target in case.targets]
        parts.append(table(["Target", "Measured", "Verdict"], verdicts))
    runs = "One run" if result["runs"] == 1 else f"Median and range of {result['runs']} runs"
    if result["runs"] > 1 and (once := [e["label"] for e in entries if len(e["runs"]) + len(e["failures"]) == 1]):
        runs += f" (one for {', '.join(once)})"
    method = f'`make bench ARGS="--cases {case.name}"`. {case.method} '.replace("  ", " ")
    method += f"{runs}. {result['date']}, {result['machine']}."
    if result["scale"] != 1:
        method += f" **Scaled to {result['scale']:g} of the stated size.**"
    if has_peers(case) and any(run["finished"] < run["given"] for entry in entries for run in entry["runs"]):
        method += " A run stopped by its time cap is rated on what it had finished."
    return "\n\n".join([*parts, method])


def contenders_section(results: Iterable[Result]) -> str:
    by_age = sorted(results, key=lambda result: result["date"])
    latest = {name: entry for result in by_age for name, entry in result["contenders"].items() if entry["versions"]}
    rows = [[entry["label"], entry["versions"], entry["settings"]] for entry in latest.values()]
    return "### Versions and settings\n\n" + table(["", "Versions", "Settings"], rows)


def write_sections(page: Path, sections: dict[str, str]) -> None:
    """Replace what stands between each section's markers. One that the page lacks follows the one before it."""
    text = page.read_text(encoding="utf-8") if page.exists() else "# Benchmarks\n"
    end = len(text.rstrip())
    for name, body in sections.items():
        opening, closing = f"<!-- bench:{name} -->", f"<!-- /bench:{name} -->"
        block = f"{opening}\n{body}\n{closing}"
        if old := re.search(f"{opening}.*?{closing}", text, re.DOTALL):
            before, after = text[: old.start()], text[old.end() :]
        else:
            before, after = text[:end] + "\n\n", text[end:]
        text, end = before + block + after, len(before + block)
    page.write_text(text, encoding="utf-8")
