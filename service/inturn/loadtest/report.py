"""A result as one HTML page that needs no other file, script or network."""

from collections.abc import Iterable
from html import escape
from itertools import pairwise

from inturn.loadtest.charts import Points, line_chart
from inturn.loadtest.result import Result, Sample

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 1100px; margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: 0 }
.summary { padding: .7rem 1rem; border-left: 5px solid #cf222e; background: #cf222e1f; font-weight: 600 }
.passed { border-color: #1a7f37; background: #1a7f371f }
.columns { display: grid; gap: 1.5rem 2rem; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr));
  align-items: start; margin: 1.5rem 0 }
table { border-collapse: collapse }
th, td { padding: .3rem .8rem .3rem 0; border-bottom: 1px solid #8884; text-align: left; vertical-align: top }
th { font-weight: 500; white-space: nowrap }
caption, figcaption { font-weight: 700; text-align: left }
figure { margin: 0 }
text { fill: currentColor; font-size: 12px }
polyline { fill: none; stroke-width: 2; stroke-linejoin: round }
.grid { stroke: #8884 }
"""
_UNITS = {"rate": "/s", "payload": " bytes"} | dict.fromkeys(("duration", "delay", "step_time", "patience"), " s")
_RATE_POINTS = 40


def html_report(result: Result) -> str:
    title = escape(f"inturn load test: {result.scenario}")
    where = escape(f"{result.started:%Y-%m-%d %H:%M} UTC. Broker: {result.broker}. App: {result.app}.")
    options = [
        (name.replace("_", " "), "no limit" if value is None else f"{value:,.10g}{_UNITS.get(name, '')}")
        for name, value in result.options.items()
    ]
    check = [(name.replace("_", " "), f"{count:,}") for name, count in result.check.items()]
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{_STYLE}</style>
<h1>{title}</h1>
<p>{where}</p>
<p class="summary{" passed" * result.passed}">{escape(result.summary)}</p>
{_table("Figures", result.figures())}
<div class="columns">{"".join(_plots(result))}</div>
<div class="columns">{_table("Options", options)}{_table("Check", check)}</div>
</html>
"""


def _plots(result: Result) -> list[str]:
    samples, windows, latency = result.samples, result.latency_over_time, result.latency_name
    rates = {"finished": _rates(samples, "finished")}
    if result.scenario != "campaign":
        rates["sent"] = _rates(samples, "sent")
    over_time = {"p50": [(w.seconds, w.p50) for w in windows], "p99": [(w.seconds, w.p99) for w in windows]}
    by_percentile = list(enumerate(result.latency_ms.values()))
    backlog = [(sample.seconds, sample.sent - sample.finished) for sample in samples]
    return [
        line_chart(f"{result.unit.capitalize()} per second", "seconds", rates),
        line_chart(f"Unfinished {result.unit}", "seconds", {"unfinished": backlog}),
        line_chart(f"{latency}, ms", "seconds, by when the work was due", over_time),
        line_chart(f"{latency} by percentile, ms", "percentile", {"all": by_percentile}, list(result.latency_ms)),
        line_chart("Largest worker's memory, MB", "seconds", {"memory": [(s.seconds, s.worker_mb) for s in samples]}),
    ]


def _rates(samples: list[Sample], count: str) -> Points:
    spaced = [
        Sample(seconds=0, sent=0, finished=0, worker_mb=0),
        *samples[:: -(len(samples) // _RATE_POINTS + 1)][::-1],
    ]
    return [(b.seconds, (getattr(b, count) - getattr(a, count)) / (b.seconds - a.seconds)) for a, b in pairwise(spaced)]


def _table(caption: str, rows: Iterable[tuple[str, str]]) -> str:
    cells = "".join(f'<tr><th scope="row">{escape(name)}</th><td>{escape(value)}</td></tr>' for name, value in rows)
    return f"<table><caption>{caption}</caption>{cells}</table>"
