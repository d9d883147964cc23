// The effect of each key of a matrix: between points that differ in that key and in nothing else.

import { element, fill, pointLink, reveal, table } from "./elements.js";
import {
  bestOf,
  DATA,
  DIMENSIONS,
  hasFailedTwin,
  inForce,
  isOk,
  LOADS,
  latest,
  METRICS,
  POINTS,
  THROUGHPUT,
  unverifiedLeader,
} from "./points.js";
import { meets } from "./ranking.js";
import { change, tenths, unique } from "./text.js";

/** @param {View} view @param {Target[]} targets */
export function drawMatrix(view, targets) {
  // A key of the model or of the workload leads to other views, so a pair may reach into one.
  const allowed = new Set(latest(view.passing(LOADS), view.colour.id === "run"));
  const pairs = DATA.pairs
    .map(([key, from, to]) => ({ key, from: POINTS[from], to: POINTS[to] }))
    .filter(
      ({ from, to }) =>
        allowed.has(from) && allowed.has(to) && [from.view, to.view].includes(view.name),
    );
  const parts = DIMENSIONS.filter(({ key }) => key).map((dimension) =>
    effectOf(
      dimension,
      view,
      targets,
      pairs.filter(({ key }) => key === dimension.key),
    ),
  );
  if (reveal("matrix", parts.some(Boolean)))
    fill(
      "matrix",
      element(
        "p.quiet",
        "An effect is the geometric mean over pairs of points that differ in nothing else, with the least and the most of them.",
      ),
      parts,
    );
}

/**
 * @param {Dimension} dimension @param {View} view @param {Target[]} targets
 * @param {Pair[]} pairs
 */
function effectOf({ key = "", of }, view, targets, pairs) {
  const loads = view.loads.filter((point) => point.matrix.has(key));
  const values = unique(
    [...pairs.map(({ from }) => from), ...loads, ...pairs.map(({ to }) => to)].map(of),
  );
  if (values.length < 2 || !view.measured.length) return null;
  const leadingTo = (value) => pairs.filter(({ to }) => of(to) === value);
  const effects = [
    {
      heading: "Against",
      cell: (value) => unique(leadingTo(value).map(({ from }) => of(from))).join(", "),
    },
    { heading: "Pairs", kind: "number", cell: (value) => leadingTo(value).length || "" },
    ...unique([view.y, view.x]).map((metric) => ({
      heading: `Effect on ${METRICS[metric].title}`,
      kind: "number",
      cell: (value) => effectOn(metric, leadingTo(value)),
    })),
  ];
  const columns = [
    { heading: "Value", cell: (value) => value },
    ...(pairs.length ? effects : []),
    {
      heading: "Best under the targets (tok/s/GPU)",
      kind: "number",
      cell: (value) =>
        bestCell(
          loads.filter((point) => of(point) === value),
          targets,
        ),
    },
  ];
  const lack =
    !pairs.length && element("p.quiet", "No two of these points differ in this key alone.");
  const ratios = DATA.ratios
    .filter(([own, number]) => own === key && loads.includes(POINTS[number]))
    .map(([, number, summary]) =>
      element("p", `At equal tok/s/user, ${of(POINTS[number])} gives ${summary}.`),
    );
  return element("div.effect", element("h3", key), table(columns, values), lack, ratios);
}

/** @param {string} metric @param {Pair[]} pairs */
function effectOn(metric, pairs) {
  const ratios = pairs
    .map(({ from, to }) => (to.value(metric) ?? 0) / (from.value(metric) ?? 0))
    .filter((ratio) => ratio > 0 && ratio < Infinity)
    .sort((a, b) => a - b);
  if (!ratios.length) return "";
  const mean = Math.exp(ratios.reduce((sum, ratio) => sum + Math.log(ratio), 0) / ratios.length);
  return [
    change(mean - 1),
    ratios.length > 1 &&
      element(
        "span.quiet",
        ` (${change(ratios[0] - 1)} to ${change(ratios[ratios.length - 1] - 1)})`,
      ),
  ];
}

/** @param {Point[]} points @param {Target[]} targets */
function bestCell(points, targets) {
  const best = bestOf(points, targets);
  const shown = best ?? unverifiedLeader(points, targets);
  if (!shown) return points.length > 0 && whyNone(points, targets);
  const link = pointLink(shown, tenths(shown.value(THROUGHPUT) ?? 0));
  return [
    link,
    !best &&
      element("span.quiet", hasFailedTwin(shown) ? " (twin failed)" : " (accuracy not checked)"),
  ];
}

/** @param {Point[]} points @param {Target[]} targets */
function whyNone(points, targets) {
  const measured = points.filter(isOk);
  if (!measured.length)
    return points.some((point) => point.status === "failed") ? "failed" : "not measured";
  const steady = measured.filter((point) => !point.overloaded);
  const meeting = steady.filter((point) => meets(point, inForce(targets)));
  if (!steady.length) return "overloaded";
  if (!meeting.length) return "misses the targets";
  return meeting.some(hasFailedTwin) ? "twin failed" : "not confirmed";
}
