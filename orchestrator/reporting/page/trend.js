// Each curve from day to day, with its steps and drifts marked. They are those of `infersweep
// trend`.

import {
  axis,
  filterByLegend,
  groupsOf,
  looksFor,
  plain,
  plot,
  subjectOf,
  themed,
} from "./charts.js";
import { CROWD } from "./curves.js";
import {
  action,
  byId,
  element,
  fill,
  metricChoices,
  offer,
  pointLink,
  reveal,
  table,
} from "./elements.js";
import { DATA, dimensionCalled, isOk, METRICS, POINTS, THROUGHPUT } from "./points.js";
import { capital, change, counted, figure, grouped, inOrder, joined } from "./text.js";
import { among, choose, View } from "./view.js";

const TURNS_LABELLED = 12;

/**
 * Runs of one day lie apart by their times.
 * @param {string} run @param {string} date
 */
const whenOf = (run, date) => DATA.runs[run]?.created.slice(0, 19) ?? date;

const ON_DAYS = grouped(
  DATA.trends.length ? POINTS : [],
  (point) => `${point.series} ${point.run} ${point.date}`,
);

/**
 * The point of a curve that a click on one of its days opens: that at `pace`, or else its highest.
 * @param {TrendLine} line @param {string} run @param {string} date @param {string | null} [pace]
 */
function pointOn(line, run, date, pace) {
  const own = ON_DAYS.get(`${POINTS[line.point].series} ${run} ${date}`)?.filter(isOk) ?? [];
  return own.find((point) => point.pace === pace) ?? own.toSorted((a, b) => b.level - a.level)[0];
}

/** @param {LineChange} turn */
const pointOf = ({ line, run, date, points }) => pointOn(line, run, date, points.at(-1)?.pace);

/** @param {View} view */
export function drawTrend(view) {
  const here = new Set(view.all);
  const run = dimensionCalled("run");
  const everyDay = view.until ? new View(withoutUntil(view.params)) : view;
  const own = DATA.trends.filter(
    ({ point }) => here.has(POINTS[point]) && everyDay.passing([POINTS[point]], run).length,
  );
  if (!reveal("trend", own.length > 0)) return;
  const metrics = Object.keys(METRICS).filter((metric) =>
    own.some((line) => line.metric === metric),
  );
  const metric = among(metrics, view.params.get("trend"), THROUGHPUT);
  offer("trend-metric", metricChoices(metrics), metric, (trend) => choose({ trend }), true);
  const lines = own.filter((line) => line.metric === metric);
  const others = view.colours.filter((dimension) => dimension !== run).map(({ id }) => id);
  const colour = dimensionCalled(
    among(others, view.colour.id, ...view.usualColours()) ?? "configuration",
  );
  const looks = looksFor(view, colour);
  const turns = lines.flatMap((line) => line.turns.map((turn) => ({ ...turn, line })));
  const traces = [
    ...groupsOf(colour, lines, (line) => POINTS[line.point]).map(([name, group]) =>
      trendTrace(name, group, looks(name), metric),
    ),
    ...[...grouped(turns, (turn) => turn.worse)].map(([worse, group]) =>
      turnTrace(group, worse, turns.length <= TURNS_LABELLED),
    ),
  ];
  plot(byId("trend"), `${subjectOf(everyDay)}: ${METRICS[metric].title} over time`, traces, {
    legendTitle: colour.title,
    xaxis: axis("Date", { type: "date" }),
    yaxis: axis(`${capital(METRICS[metric].title)}, against the curve's median`, {
      tickformat: "+.1~%",
    }),
  });
  filterByLegend(byId("trend"), view, colour);
  drawTurns(turns, lines.length);
}

/** @param {URLSearchParams} params */
const withoutUntil = (params) =>
  new URLSearchParams([...params].filter(([name]) => name !== "until"));

/** @param {string} name @param {TrendLine[]} lines @param {Look} look @param {string} metric */
function trendTrace(name, lines, look, metric) {
  const along = (of) =>
    lines.flatMap((line) => [...line.dates.map((_, day) => of(line, day)), null]);
  return {
    name: plain(name),
    meta: "curves",
    legendgroup: name,
    x: along((line, day) => whenOf(line.runs[day], line.dates[day])),
    y: along((line, day) => line.values[day]),
    customdata: along((line, day) => pointOn(line, line.runs[day], line.dates[day])?.number),
    text: along((line, day) => `${plain(POINTS[line.point].curve)}<br>${line.dates[day]}`),
    mode:
      lines.reduce((days, line) => days + line.dates.length, 0) > CROWD / 4
        ? "lines"
        : "lines+markers",
    marker: { ...look, size: 4 },
    line: { color: look.color, width: 1.2 },
    hovertemplate: `%{text}<br>${plain(capital(METRICS[metric].title))}: %{y:+.1%} against its median<extra></extra>`,
  };
}

/** @param {TrendChange} turn */
const turnText = (turn) =>
  joined([
    `${turn.kind} ${change(turn.change)}`,
    turn.kind === "drift" && `until ${turn.until}`,
    turn.pace && `only at ${turn.pace}`,
  ]);

/** @param {TrendChange} turn */
function valuesText(turn) {
  const paces = turn.points.map(({ pace }) => pace).filter(Boolean);
  const values = `${figure(turn.base)} on ${turn.before} to ${figure(turn.new)}`;
  return joined([values, paces.length > 0 && `at ${paces.join(", ")}`]);
}

/** @param {LineChange[]} turns @param {boolean} worse @param {boolean} isLabelled */
function turnTrace(turns, worse, isLabelled) {
  const dayOf = ({ line, run, date }) =>
    line.dates.findIndex((each, day) => each === date && line.runs[day] === run);
  return {
    name: worse ? "Change for the worse" : "Change for the better",
    meta: "turns",
    x: turns.map((turn) => whenOf(turn.run, turn.date)),
    y: turns.map((turn) => turn.line.values[dayOf(turn)]),
    customdata: turns.map((turn) => pointOf(turn)?.number),
    text: turns.map((turn) => change(turn.change)),
    hovertext: turns.map((turn) =>
      [
        POINTS[turn.line.point].curve,
        `${turn.date}: ${turnText(turn)}`,
        valuesText(turn),
        ...turn.changed.slice(0, 5),
      ]
        .map(plain)
        .join("<br>"),
    ),
    hovertemplate: "%{hovertext}<extra></extra>",
    mode: isLabelled ? "markers+text" : "markers",
    textposition: "top center",
    cliponaxis: false,
    marker: {
      symbol: worse ? "triangle-down" : "triangle-up",
      size: 12,
      color: themed(worse ? "bad" : "good"),
      line: { width: 1, color: themed("ink") },
    },
  };
}

/** @param {LineChange[]} turns @param {number} curves */
function drawTurns(turns, curves) {
  const columns = [
    {
      heading: "Date",
      kind: "whole",
      cell: (turn) => (pointOf(turn) ? pointLink(pointOf(turn), turn.date) : turn.date),
    },
    {
      heading: "Configuration",
      kind: "wide",
      cell: ({ line }) =>
        action(POINTS[line.point].curve, () =>
          choose({ "only.configuration": POINTS[line.point].curve }),
        ),
    },
    {
      heading: "Change",
      cell: (turn) =>
        element(
          turn.worse ? "span.bad" : "span.good",
          `${turnText(turn)} (${turn.worse ? "worse" : "better"})`,
        ),
    },
    { heading: "From and to", cell: valuesText },
    {
      heading: "What changed with it",
      cell: (turn) =>
        joined([...turn.changed, turn.accepted && `accepted: ${turn.accepted}`], "; ") ||
        "nothing on record",
    },
  ];
  const newestFirst = turns.toSorted((a, b) => inOrder(b.date, a.date));
  const summary = `${counted(turns.length, "change")} beyond the noise, in ${counted(curves, "curve")} with more than one result.`;
  fill("turns", element("p.quiet", summary), turns.length > 0 && table(columns, newestFirst));
}
