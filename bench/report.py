"""Turn stored results into Markdown. Ratios and verdicts only ever compare runs made together."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from bench.cases import Case, Column, Limit, Ratio
from bench.contenders import PRODUCT

Result = dict[str, Any]  # one case: how it was run, and an entry for each contender
Entry = dict[str, Any]  # one contender: its description, its runs and its failures


def values(entry: Entry, figure: str) -> list[float]:
    return [run[figure] for run in entry["runs"]]


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def cell(entry: Entry, column: Column, with_range: bool) -> str:
    if not (seen := values(entry, column.figure)):
        return "failed"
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


def verdict(case: Case, target: Ratio | Limit, product: Entry, entries: list[Entry]) -> list[str]:
    if isinstance(target, Limit):
        headings = {column.figure: column.heading for column in case.columns}
        wanted = f"{headings.get(target.figure, target.figure.capitalize())}: at most {target.most:g}"
        value = (median if target.most else max)(values(product, target.figure))
        measured, met = f"{round(value, 1):,g}", value <= target.most
    else:
        wanted, figure = f"{target.factor:g}x {target.group}", case.columns[0].figure
        peers = [entry for entry in entries if entry["group"] == target.group and entry["runs"]]
        if not peers:
            return [wanted, "no such peer in this run", "not judged"]
        best = max(peers, key=lambda entry: median(values(entry, figure)))
        ratio = median(values(product, figure)) / median(values(best, figure))
        measured, met = f"{ratio:.2f}x {best['label']}", ratio >= target.factor
    return [wanted, measured, "met" if met and not product["failures"] else "**missed**"]


def section(case: Case, result: Result) -> str:
    entries = list(result["contenders"].values())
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
    parts = [f"### {case.title}", table(headings, rows)]
    for product in (entry for entry in entries if entry["group"] == PRODUCT and entry["runs"]):
        verdicts = [verdict(case, target, product, entries) for target in case.targets]
        parts.append(table(["Target", "Measured", "Verdict"], verdicts))
    method = f"Median and range; interleaved runs: {result['runs']}. {result['date']}, {result['machine']}."
    if result["scale"] != 1:
        method += f" **Scaled to {result['scale']:g} of the stated size.**"
    if any(run["finished"] < run["given"] for entry in entries for run in entry["runs"]):
        method += " A run stopped by its time cap is rated on what it had finished."
    return "\n\n".join([*parts, method])


def contenders_section(results: Iterable[Result]) -> str:
    by_age = sorted(results, key=lambda result: result["date"])
    latest = {name: entry for result in by_age for name, entry in result["contenders"].items()}
    rows = [[entry["label"], entry["versions"], entry["settings"]] for entry in latest.values()]
    return "### Versions and settings\n\n" + table(["", "Versions", "Settings"], rows)


def write_sections(page: Path, sections: dict[str, str]) -> None:
    """Replace what stands between each section's markers, or append the section if the page lacks them."""
    text = page.read_text(encoding="utf-8") if page.exists() else "# Benchmarks\n"
    for name, body in sections.items():
        opening, closing = f"<!-- bench:{name} -->", f"<!-- /bench:{name} -->"
        block = f"{opening}\n{body}\n{closing}"
        if old := re.search(f"{opening}.*?{closing}", text, re.DOTALL):
            text = text[: old.start()] + block + text[old.end() :]
        else:
            text += f"\n{block}\n"
    page.write_text(text, encoding="utf-8")
