// A chart of a few series over time.

import { h } from "./dom.js";
import { count, duration } from "./format.js";

const WIDTH = 600;
const HEIGHT = 150;
const SHORTEST_SPAN_MS = 60_000;

// Each series is {name, tone}, and reads its values from the samples by that name. Null leaves a gap.
export function chart(samples, series) {
  const end = samples.at(-1)?.at ?? 0;
  const span = Math.max(end - (samples[0]?.at ?? 0), SHORTEST_SPAN_MS);
  const top = roundUp(Math.max(...samples.flatMap((sample) => series.map(({ name }) => sample[name] ?? 0)), 2));
  const x = (at) => (WIDTH * (1 - (end - at) / span)).toFixed(1);
  const y = (value) => (HEIGHT * (1 - value / top)).toFixed(1);
  const latest = (name) => samples.at(-1)?.[name] ?? null;

  const lines = series.map(({ name, tone }) => {
    const stretches = unbroken(samples, name);
    const line = (points) => `M${points.map((point) => `${x(point.at)},${y(point[name])}`).join("L")}`;
    const area = (points) => `${line(points)}V${HEIGHT}H${x(points[0].at)}Z`;
    return [
      h("path", { class: `area ${tone}`, d: stretches.map(area).join("") }),
      h("path", { class: `line ${tone}`, d: stretches.map(line).join("") }),
    ];
  });
  return h(
    "figure",
    { class: "chart" },
    h(
      "div",
      { class: "y-axis", "aria-hidden": "true" },
      [top, top / 2, 0].map((value) => h("span", {}, count(value))),
    ),
    h(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
      [0, HEIGHT / 2, HEIGHT].map((level) => h("line", { x2: WIDTH, y1: level, y2: level })),
      lines.reverse(),
    ),
    h(
      "figcaption",
      {},
      h("span", { class: "muted" }, `${duration(span)} ago`),
      h(
        "span",
        { class: "legend" },
        series.map(({ name, tone }) =>
          h("span", { class: tone }, name, " ", h("b", {}, latest(name) === null ? "–" : count(latest(name)))),
        ),
      ),
      h("span", { class: "muted" }, "now"),
    ),
  );
}

function unbroken(samples, name) {
  const stretches = [[]];
  for (const sample of samples) {
    if ((sample[name] ?? null) === null) stretches.push([]);
    else stretches.at(-1).push(sample);
  }
  return stretches.filter((points) => points.length);
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value);
}
