"""Line plots as inline SVG."""

import math
from collections.abc import Mapping, Sequence
from html import escape

Points = Sequence[tuple[float, float]]

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 520, 280, 64, 22, 30, 42
COLOURS = ("#0969da", "#d1570a")


def line_chart(title: str, across: str, series: Mapping[str, Points], labels: Sequence[str] = ()) -> str:
    """With `labels`, a point's x is the number of its label."""
    points = [point for line in series.values() for point in line]
    if not points:
        return ""
    xs = list(map(float, range(len(labels)))) or _ticks(max(x for x, _ in points))
    ys = _ticks(max(y for _, y in points))

    def x_of(x: float) -> float:
        return round(LEFT + x / xs[-1] * (WIDTH - LEFT - RIGHT), 1)

    def y_of(y: float) -> float:
        return round(HEIGHT - BOTTOM - max(y, 0) / ys[-1] * (HEIGHT - TOP - BOTTOM), 1)

    shapes = [_text((LEFT + WIDTH - RIGHT) / 2, HEIGHT - 6, across, "middle")]
    for y in ys:
        shapes.append(f'<path class="grid" d="M{LEFT} {y_of(y)}H{WIDTH - RIGHT}"/>')
        shapes.append(_text(LEFT - 8, y_of(y) + 4, f"{y:,.10g}", "end"))
    for x, label in zip(xs, labels or [f"{x:,.10g}" for x in xs], strict=True):
        shapes.append(_text(x_of(x), HEIGHT - BOTTOM + 18, label, "middle"))
    for number, (name, line) in enumerate(series.items()):
        path, colour, left = " ".join(f"{x_of(x)},{y_of(y)}" for x, y in line), COLOURS[number], LEFT + number * 110
        dashes = ' stroke-dasharray="6 3"' if number else ""
        shapes.append(f'<polyline points="{path}" stroke="{colour}"{dashes}/>')
        if len(series) > 1:
            shapes.append(f'<polyline points="{left},10 {left + 24},10" stroke="{colour}"{dashes}/>')
            shapes.append(_text(left + 30, 14, name, "start"))
    return (
        f'<figure><figcaption>{escape(title)}</figcaption><svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" '
        f'aria-label="{escape(title)}">{"".join(shapes)}</svg></figure>'
    )


def _ticks(highest: float) -> list[float]:
    """Round numbers from 0 to just past the highest."""
    rough = max(highest, 0.01) / 6
    magnitude = 10.0 ** math.floor(math.log10(rough))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= rough)
    return [step * number for number in range(max(math.ceil(highest / step), 1) + 1)]


def _text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'
