// What the charts share. Users' text reaches Plotly only through plain().

import { isOk, nameOf, originOf, POINTS, statusOf, valuesOf } from "./points.js";
import { grouped, inOrder, joined, unique } from "./text.js";
import { choose, MOST_COLOURS, pick } from "./view.js";

const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "cross", "hexagon", "x", "pentagon"];
// Curves are joined by lines as long as there are no more than this.
const MOST_LINES = 40;
const MOST_LEGEND_ROWS = 25;
/** @param {unknown} text */
export const plain = (text) =>
  String(text).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
/** @param {string} name */
export const themed = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/**
 * No two of the first 96 look alike.
 * @param {number} number
 */
export function lookOf(number) {
  const colours = themed("series").split(" ");
  return {
    color: colours[number % colours.length],
    symbol: SYMBOLS[Math.floor(number / colours.length) % SYMBOLS.length],
  };
}

/**
 * A value keeps its look when the filters change, unless there are too many for that.
 * @param {View} view
 */
export function looksFor(view, dimension = view.colour) {
  const all = valuesOf(dimension, view.main);
  const values =
    all.length <= MOST_COLOURS ? all : valuesOf(dimension, view.passing(view.main, dimension));
  return (value) => lookOf(Math.max(0, values.indexOf(value)));
}

/** @param {Dimension} dimension @param {any[]} items */
export const groupsOf = (dimension, items, pointOf = (item) => item) =>
  [...grouped(items, (item) => dimension.of(pointOf(item)))].sort(([a], [b]) => inOrder(a, b));

/**
 * `runs` are lists of points, and a gap lies between them. `x` and `y` place a point.
 * @param {string} name @param {Point[][]} runs @param {Placer} x @param {Placer} y
 * @param {object} style
 */
export function traceOf(name, runs, x, y, style) {
  const points = runs.flatMap((run) => [...run, null]).slice(0, -1);
  const each = (of) => points.map((point) => point && of(point));
  const text = each((point) =>
    joined(
      [
        nameOf(point),
        originOf(point),
        isOk(point) && statusOf(point) !== "ok" && statusOf(point),
      ].map((line) => line && plain(line)),
      "<br>",
    ),
  );
  return {
    name: plain(name),
    legendgroup: name,
    x: each(x),
    y: each(y),
    text,
    customdata: each((point) => point.number),
    ...style,
  };
}

/** @param {string} across @param {string} up */
export const hover = (across, up) =>
  `%{text}<br>${plain(across)}: %{x:,.5~r}<br>${plain(up)}: %{y:,.5~r}<extra></extra>`;

/**
 * A group's points, along their curves where there are few enough curves in `all` to follow.
 * @param {Point[]} points @param {Point[]} all
 */
export function alongCurves(points, all) {
  const curveOf = (point) => `${point.run} ${point.curve}`;
  if (unique(all.map(curveOf)).length > MOST_LINES) return { runs: [points], mode: "markers" };
  return {
    runs: [...grouped(points, curveOf).values()].map((run) =>
      run.sort((a, b) => a.level - b.level),
    ),
    mode: "lines+markers",
  };
}

/** @param {string} title */
export function axis(title, more = {}) {
  const rule = themed("rule");
  return {
    title: { text: plain(title) },
    gridcolor: rule,
    zerolinecolor: rule,
    linecolor: rule,
    automargin: true,
    exponentformat: "none",
    separatethousands: true,
    ...more,
  };
}

/** @param {boolean} isLog */
export const logOrLinear = (isLog) =>
  isLog ? { type: "log", nticks: 6, tickformat: ",.6~r" } : { type: "linear", rangemode: "tozero" };

/** @param {string} text @param {number} width */
export function wrapped(text, width) {
  const lines = text.match(new RegExp(`\\S.{0,${Math.floor(width / 8)}}(?=\\s|$)|\\S+`, "g")) ?? [];
  return lines.map(plain);
}

/**
 * The title and the legend are part of the chart, so that a saved picture has them too.
 * @param {Chart} chart @param {string} title @param {any[]} traces
 * @param {Record<string, any>} layout
 */
export function plot(chart, title, traces, { height = 430, legendTitle, ...layout }) {
  const width = chart.clientWidth;
  const entries = traces
    .filter((trace) => trace.showlegend !== false)
    .map((trace) => 60 + 7 * trace.name.length);
  const widest = Math.max(1, ...entries);
  const isBeside = widest < width / 4 && entries.length <= 20;
  const below =
    isBeside || !entries.length
      ? 0
      : 36 +
        20 *
          Math.min(
            MOST_LEGEND_ROWS,
            Math.ceil(entries.length / Math.max(1, Math.floor((width - 80) / widest))),
          );
  const lines = wrapped(title, width - 60);
  const legend = isBeside
    ? {}
    : { orientation: "h", yref: "container", y: 0, yanchor: "bottom", maxheight: below };
  const whole = {
    width,
    height: height + below + 20 * lines.length,
    title: {
      text: lines.join("<br>"),
      x: 0.005,
      xanchor: "left",
      yref: "container",
      y: 1,
      yanchor: "top",
      pad: { t: lines.length > 1 ? 24 : 10 },
      font: { size: 14 },
    },
    margin: { l: 60, r: 15, t: 22 + 20 * lines.length, b: 50 + below },
    showlegend: entries.length > 0,
    legend: {
      ...legend,
      tracegroupgap: 0,
      itemsizing: "constant",
      itemdoubleclick: false,
      title: { text: plain(legendTitle ?? ""), side: "top" },
    },
    font: { color: themed("ink"), family: "system-ui, sans-serif" },
    paper_bgcolor: themed("paper"),
    plot_bgcolor: themed("paper"),
    hovermode: "closest",
    // The reader's zoom lasts for as long as the chart shows the same thing.
    uirevision: [title, layout.xaxis?.type, layout.yaxis?.type].join(),
    hoverlabel: { align: "left" },
    ...layout,
  };
  const saving = { filename: title.replace(/[^\w.]+/g, "-").slice(0, 100), scale: 2 };
  const config = {
    displaylogo: false,
    modeBarButtonsToRemove: ["select2d", "lasso2d", "sendChartToCloud"],
    toImageButtonOptions: saving,
  };
  const isNew = !chart.data;
  Plotly.react(chart, traces, whole, config);
  if (isNew)
    chart.on(
      "plotly_click",
      ({ points: [{ customdata }] }) => customdata != null && pick(POINTS[customdata]),
    );
}

/**
 * A click on the legend filters the whole page, or the frontier would be of points that are
 * hidden.
 * @param {Chart} chart @param {View} view @param {Dimension} dimension
 */
export function filterByLegend(chart, view, dimension) {
  // One listener lasts, since Plotly's way to remove them leaves them in place.
  if (!chart.onLegendClick) chart.on("plotly_legendclick", (event) => chart.onLegendClick(event));
  chart.onLegendClick = ({ data, curveNumber }) => {
    const value = data[curveNumber].legendgroup;
    const values = view.filters.get(dimension) ?? valuesOf(dimension, view.passing(view.all));
    if ([...values].includes(value))
      choose({ [`only.${dimension.id}`]: [...values].filter((each) => each !== value) });
    return false;
  };
}

/**
 * What a chart is of, for its title.
 * @param {View} view
 */
export function subjectOf(view) {
  const filters = [...view.filters.values()].map((values) =>
    values.size > 3 ? "" : [...values].join(" or "),
  );
  const systems = unique(view.main.map((p) => joined([p.hardware, p.framework, p.variant], " ")));
  return joined([
    view.name,
    systems.length === 1 && systems[0],
    ...filters,
    view.until && `as of ${view.until}`,
  ]);
}
