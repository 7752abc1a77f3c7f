// @ts-check
// A line chart over the last minutes, under its latest values.

import { h, svg } from "./dom.js";
import { heading } from "./parts.js";

/** @typedef {{key: string, label: string, points: [at: number, value: number][]}} Series */

const spansMs = [30_000, 60_000, 120_000, 300_000];
// A longer silence is a gap in the line.
const gapMs = 10_000;

/** @param {number} most */
function roundUp(most) {
  const decade = 10 ** Math.floor(Math.log10(most));
  return decade * ([1, 2, 3, 4, 6, 8].find((step) => step * decade >= most) ?? 10);
}

/** @type {(series: Series, x: (at: number) => number, y: (value: number) => number) => Element} */
function line({ key, points }, x, y) {
  const moves = points.map(([at, value], i) => {
    if (Number.isNaN(value)) return "";
    const joined = i > 0 && !Number.isNaN(points[i - 1][1]) && at - points[i - 1][0] < gapMs;
    const point = `${x(at).toFixed(2)} ${y(value).toFixed(2)}`;
    return joined ? `L${point}` : `M${point}h0`; // a lone point shows as a dot
  });
  return svg("path", { class: `line ${key}`, d: moves.join("") });
}

/**
 * @param {string} title
 * @param {(value: number) => string} format
 * @param {Series[]} all
 */
export function chart(title, format, all) {
  const times = all[0].points.map(([at]) => at);
  const end = times.at(-1) ?? 0;
  const span = spansMs.find((ms) => ms >= end - (times[0] ?? 0)) ?? end - times[0];
  const top = roundUp(Math.max(1, ...all.flatMap(({ points }) => points.map(([, value]) => value || 0))));
  // A series that is always 0 would only hide the others' zeros.
  const drawn = all.filter(({ points }, i) => i === 0 || points.some(([, value]) => value > 0)).reverse();
  const figures = all.map(({ key, label, points }) => {
    const latest = points.at(-1)?.[1] ?? NaN;
    return h("div", { class: `figure ${key}` }, h("dt", {}, label), h("dd", {}, Number.isNaN(latest) ? "–" : format(latest)));
  });
  return [
    heading(title, h("dl", { class: "figures" }, ...figures)),
    h("div", { class: "chart" },
      h("div", { class: "y-axis" }, ...[format(top), format(top / 2), "0"].map((tick) => h("span", {}, tick))),
      svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title },
        svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
        ...drawn.map((series) => line(series, (at) => 100 - (100 * (end - at)) / span, (value) => 100 - (100 * value) / top))),
      h("div", { class: "x-axis" }, h("span", {}, span < 120_000 ? `${span / 1000} s ago` : `${span / 60_000} min ago`), h("span", {}, "now"))),
  ];
}
