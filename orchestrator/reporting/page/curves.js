// The frontier, and latency against load.

import {
  alongCurves,
  axis,
  filterByLegend,
  groupsOf,
  hover,
  logOrLinear,
  looksFor,
  plot,
  subjectOf,
  themed,
  traceOf,
} from "./charts.js";
import { byId, fill, metricChoices, offer, reveal } from "./elements.js";
import { directionOf, frontierOf, inForce, labelOf, METRICS } from "./points.js";
import { counted, joined, unique, whole } from "./text.js";
import { among, choose } from "./view.js";

const PACES = {
  concurrency: "Concurrency (users)",
  "request rate": "Request rate (req/s)",
  speed: "Speed of the trace (times)",
};
/** @param {Point[]} points */
export const paceLabel = (points) =>
  unique(points.map(({ pace_kind }) => PACES[pace_kind] ?? PACES.concurrency)).join(", or ");
export const PACE_AXIS = { type: "log", dtick: Math.log10(2), tickformat: ",.6~r" };
// A chart has no more marks than this beside its frontiers, or it would take seconds to draw.
export const CROWD = 2500;
const CELLS = 128;

/** @param {Point[]} points @param {...string} metrics */
export const having = (points, ...metrics) =>
  points.filter((point) => metrics.every((metric) => point.value(metric) != null));

/**
 * Gives a filter that keeps one point of each colour in each cell of a grid, which is as fine as
 * it can be. `axes` are functions that place a point, on the scale that it is drawn to.
 * @param {Point[]} points @param {Dimension} colour @param {Placer[]} axes
 */
function thinner(points, colour, axes) {
  if (points.length <= CROWD) return (own) => own;
  const [xs, ys] = axes.map((place) => {
    const places = points.map((point) => place(point) ?? Number.NaN);
    const sorted = Float64Array.from(places.filter(Number.isFinite)).sort();
    return places.map((each) => (each - sorted[0]) / (sorted[sorted.length - 1] - sorted[0]));
  });
  let kept = new Set(points);
  for (let cells = CELLS; kept.size > CROWD && cells > 1; cells /= 2) {
    const cellOf = (point, n) =>
      `${Math.round(cells * xs[n])} ${Math.round(cells * ys[n])} ${colour.of(point)}`;
    kept = new Set(new Map(points.map((point, n) => [cellOf(point, n), point])).values());
  }
  return (own) => own.filter((point) => kept.has(point));
}

/** @param {Placer} place @param {boolean} isLog */
const scaled = (place, isLog) => (isLog ? (point) => Math.log(place(point) ?? 0) : place);

/** @param {View} view @param {Target[]} targets @param {Point | undefined} best */
export function drawFrontier(view, targets, best) {
  if (!reveal("frontier", view.measured.length > 0)) return;
  for (const name of ["x", "y"]) {
    offer(
      name,
      metricChoices(view.metrics),
      view[name],
      (metric) => choose({ [name]: metric }),
      true,
    );
    const onchange = () =>
      choose({ log: ["x", "y"].filter((each) => byId(`log-${each}`).checked) });
    Object.assign(byId(`log-${name}`), { checked: view.isLog(name), onchange });
  }
  const points = having(view.measured, view.x, view.y);
  const [x, y] = [view.x, view.y].map((metric) => (point) => point.value(metric));
  const hovertemplate = hover(labelOf(view.x), labelOf(view.y));
  const trace = (name, runs, style) => traceOf(name, runs, x, y, { hovertemplate, ...style });
  const thin = thinner(points, view.colour, [
    scaled(x, view.isLog("x")),
    scaled(y, view.isLog("y")),
  ]);
  const looks = looksFor(view);
  const groups = groupsOf(view.colour, points).map(([name, own]) => ({
    name,
    own,
    look: looks(name),
    frontier: frontierOf(own, view.x, view.y),
  }));
  const traces = [
    ...groups.map(({ name, own, look, frontier }) => {
      const { runs, mode } = alongCurves(thin(own), points);
      const marker = { ...look, size: 6 };
      return trace(name, runs, {
        meta: "points",
        mode,
        marker,
        line: { width: 1, color: look.color },
        opacity: frontier.length ? 0.45 : 1,
        showlegend: !frontier.length,
      });
    }),
    ...groups
      .filter(({ frontier }) => frontier.length)
      .map(({ name, look, frontier }) =>
        trace(name, [frontier], {
          meta: "frontier",
          mode: "lines+markers",
          marker: { ...look, size: 8 },
          line: { width: 2.5, color: look.color },
        }),
      ),
  ];
  const ink = themed("ink");
  const overall = groups.length > 1 ? frontierOf(points, view.x, view.y) : [];
  if (overall.length)
    traces.push(
      trace("Frontier of all", [overall], {
        meta: "overall",
        mode: "markers",
        marker: { symbol: "circle-open", size: 14, color: ink },
      }),
    );
  if (best && points.includes(best))
    traces.push(
      trace("Best", [[best]], {
        meta: "best",
        mode: "markers",
        marker: { symbol: "star-open", size: 24, color: ink, line: { width: 2 } },
      }),
    );
  plot(
    byId("pareto"),
    `${subjectOf(view)}: ${METRICS[view.y].title} against ${METRICS[view.x].title}`,
    traces,
    {
      height: 480,
      legendTitle: view.colour.title,
      xaxis: axis(labelOf(view.x), logOrLinear(view.isLog("x"))),
      yaxis: axis(labelOf(view.y), logOrLinear(view.isLog("y"))),
      shapes: targetLines(targets, view.x, view.y),
    },
  );
  filterByLegend(byId("pareto"), view, view.colour);
  fill("caption", captionFor(view, points));
}

/** @param {Target[]} targets @param {string | null} across @param {string} up */
function targetLines(targets, across, up) {
  const line = { color: themed("quiet"), width: 1, dash: "dash" };
  return inForce(targets)
    .flatMap(({ metric, value }) => [
      metric === across && {
        type: "line",
        line,
        x0: value,
        x1: value,
        yref: "paper",
        y0: 0,
        y1: 1,
      },
      metric === up && { type: "line", line, y0: value, y1: value, xref: "paper", x0: 0, x1: 1 },
    ])
    .filter(Boolean);
}

/** @param {View} view @param {Point[]} points */
function captionFor(view, points) {
  const aimless = [view.x, view.y].find((metric) => !directionOf(metric));
  const way = (metric) =>
    `${directionOf(metric) > 0 ? "higher" : "lower"} ${METRICS[metric].title}`;
  const replaced = view.passing(view.main).length - view.loads.length;
  const lacking = view.measured.length - points.length;
  return joined(
    [
      `${counted(points.length, "point")}.`,
      aimless
        ? `There is no frontier, since neither more nor less ${METRICS[aimless].title} is better.`
        : `A bold line is a colour's frontier, towards ${way(view.x)} and ${way(view.y)}.`,
      replaced > 0 && `Later results have replaced ${whole(replaced)} more.`,
      lacking > 0 && `Left out for lack of one of these metrics: ${whole(lacking)}.`,
      points.length > CROWD &&
        "Points that lie close together share a mark, except on a frontier. Filter to see each.",
      "Click a point for its details.",
    ],
    " ",
  );
}

/** @param {View} view @param {Target[]} targets */
export function drawScaling(view, targets) {
  const latencies = view.metrics.filter((metric) =>
    /^(?!std).*_(ttft|tpot|itl|e2el)$/.test(metric),
  );
  if (!reveal("scaling", latencies.length > 0)) return;
  const metric = among(
    latencies,
    view.params.get("latency"),
    ...targets.map((target) => target.metric),
    "median_ttft",
  );
  offer("latency", metricChoices(latencies), metric, (latency) => choose({ latency }), true);
  const points = having(view.measured, metric);
  const [x, y] = [(point) => point.level, (point) => point.value(metric)];
  const [looks, thin] = [
    looksFor(view),
    thinner(points, view.colour, [scaled(x, true), scaled(y, true)]),
  ];
  const hovertemplate = hover(paceLabel(points), labelOf(metric));
  const traces = groupsOf(view.colour, points).map(([name, own]) => {
    const { runs, mode } = alongCurves(thin(own), points);
    return traceOf(name, runs, x, y, {
      mode,
      hovertemplate,
      marker: { ...looks(name), size: 6 },
      line: { width: 1.5, color: looks(name).color },
    });
  });
  plot(byId("scaling"), `${subjectOf(view)}: ${METRICS[metric].title} against load`, traces, {
    height: 380,
    legendTitle: view.colour.title,
    xaxis: axis(paceLabel(points), PACE_AXIS),
    yaxis: axis(labelOf(metric), logOrLinear(true)),
    shapes: targetLines(targets, null, metric),
  });
  filterByLegend(byId("scaling"), view, view.colour);
}
