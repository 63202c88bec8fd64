"""Draw the headline figures as bars, with a line for the range."""

from html import escape
from statistics import median

from bench.case import Case
from bench.contenders import PRODUCT
from bench.report import Result, values

WIDTH, LEFT, LONGEST_BAR, LINE = 760, 170, 380, 22


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {attributes}>{escape(words)}</text>'


def draw(results: list[tuple[Case, Result]]) -> str:
    shapes, y = [], 4
    for case, result in results:
        headline = case.columns[0]
        entries = [entry for entry in result["contenders"].values() if entry["runs"]]
        if not entries or not case.charted:
            continue
        unit = LONGEST_BAR / (max(max(values(entry, headline.figure)) for entry in entries) or 1)
        y += LINE
        shapes.append(text(12, y, f"{case.title} ({headline.heading})", 'font-weight="bold"'))
        for entry in entries:
            y += LINE
            seen = values(entry, headline.figure)
            middle, low, high = (max(value, 0) * unit for value in (median(seen), min(seen), max(seen)))
            colour = "#0969da" if entry["group"] == PRODUCT else "#afb8c1"
            label = f"{median(seen):,.{headline.decimals}f}"
            if faults := max(run.get("order_faults", 0) for run in entry["runs"]):
                label += f", up to {faults:,} order faults"
            shapes += [
                text(LEFT - 8, y, entry["label"], 'text-anchor="end"'),
                f'<rect x="{LEFT}" y="{y - 12}" width="{middle:.1f}" height="15" fill="{colour}"/>',
                f'<path d="M{LEFT + low:.1f} {y - 4.5}H{LEFT + high:.1f}" stroke="black"/>',
                text(LEFT + high + 6, y, label),
            ]
        y += LINE // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 8}" '
            'font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
