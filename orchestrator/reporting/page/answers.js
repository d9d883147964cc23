// What the page opens with: the best point, its cost, the gate's verdict, and what failed.

import { subjectOf } from "./charts.js";
import { drawTargets } from "./controls.js";
import {
  action,
  bullets,
  byId,
  disclosure,
  element,
  fill,
  pointLink,
  remedyFor,
  table,
} from "./elements.js";
import {
  bestOf,
  COST,
  DATA,
  hasFailedTwin,
  INTERACTIVITY,
  inForce,
  labelOf,
  latest,
  METRICS,
  nameOf,
  originOf,
  POINTS,
  RUNS,
  statusOf,
  THROUGHPUT,
  unverifiedLeader,
  VIEWS,
} from "./points.js";
import { meets } from "./ranking.js";
import {
  capital,
  counted,
  dollars,
  figure,
  grouped,
  inOrder,
  joined,
  tenths,
  unique,
  whole,
} from "./text.js";
import { choose, targetsFor, targetText } from "./view.js";

const FAILURES_OPEN = 2;
const POINTS_NAMED = 6;

/** @param {View} view @param {Target[]} targets @param {Point | undefined} best */
export function drawBest(view, targets, best) {
  byId("best").hidden = !view.main.some((point) => !point.is_twin);
  const limits = inForce(targets).map(targetText).join(", and ");
  const scope = `${subjectOf(view)}: the most throughput per GPU ${limits ? `with ${limits}` : "at any latency, as no target is set"}.`;
  const ruledOut = latest(view.measured).filter(hasFailedTwin).length;
  const leader = unverifiedLeader(view.loads, targets);
  fill(
    "answer",
    best ? answerFor(best, targets) : element("p.headline", noAnswer(view, targets)),
    leader &&
      element(
        "p.bad",
        pointLink(leader),
        ` leads with ${tenths(leader.value(THROUGHPUT) ?? 0)} tok/s/GPU, but its server has not passed an accuracy twin.`,
      ),
    element(
      "p.quiet",
      scope,
      ruledOut > 0 && ` Left out: ${counted(ruledOut, "point")} whose twin failed.`,
    ),
    inForce(targets).map(({ metric }) => lacking(metric, latest(view.measured))),
  );
  drawTargets(view, targets);
  drawElsewhere(view);
}

/**
 * A point with no figure for a target cannot meet it.
 * @param {string} metric @param {Point[]} points
 */
function lacking(metric, points) {
  const without = points.filter((point) => point.value(metric) == null);
  const hardware = unique(without.map((point) => point.hardware)).sort(inOrder);
  const lack = metric.startsWith("cost_")
    ? "price. Make the report with a --price for each"
    : METRICS[metric].title;
  const left = `Left out: ${counted(without.length, "point")} on ${hardware.join(", ")}`;
  return without.length > 0 && element("p.bad", `${left}, with no ${lack}.`);
}

/** @param {Point} best @param {Target[]} targets */
function answerFor(best, targets) {
  const cost = best.value(COST);
  const achieved = unique([INTERACTIVITY, ...targets.map(({ metric }) => metric)]).filter(
    (metric) => best.value(metric) != null,
  );
  const figures = achieved.map((metric) =>
    joined([METRICS[metric].title, figure(best.value(metric)), METRICS[metric].unit], " "),
  );
  return [
    element(
      "p.headline",
      `${tenths(best.value(THROUGHPUT) ?? 0)} tok/s/GPU`,
      cost != null && ` at ${dollars(cost)} a million tokens`,
    ),
    element("p", pointLink(best), element("span.quiet", ` ${originOf(best)}`)),
    element(
      "p",
      capital(joined(figures, "; ")),
      figures.length > 0 && ". ",
      cost == null && element("span.quiet", "Its cost is not known: make the report with --price."),
    ),
    best.is_searched &&
      !best.repeats.length &&
      element("p.bad", "Its search has measured it only once."),
  ];
}

/** @param {View} view @param {Target[]} targets */
function noAnswer(view, targets) {
  if (!view.measured.length) return "No point here has a result.";
  const meeting = view.measured.filter(
    (point) => !point.overloaded && meets(point, inForce(targets)),
  );
  if (meeting.some((point) => point.unconfirmed)) {
    const isOpen = view.loads.some((point) => point.status === "pending");
    return isOpen ? "The search has not ended." : "No point has been confirmed as the best.";
  }
  const wanted = inForce(targets).length ? "meets the targets" : "keeps up";
  return `No point ${wanted}${meeting.length ? " and has passed its accuracy twin" : ""}.`;
}

/** @param {View} view */
function drawElsewhere(view) {
  const others = [...VIEWS]
    .filter(([name, points]) => name !== view.name && !points[0].is_twin)
    .sort(([a], [b]) => inOrder(a, b));
  const rows = others.map(([name, points]) => {
    const loads = view.passing(points.filter((point) => !point.is_twin));
    return { name, best: bestOf(loads, targetsFor(view.params, loads)) };
  });
  const columns = [
    {
      heading: "Model and workload",
      cell: ({ name }) => action(name, () => choose({ view: name })),
    },
    { heading: "Best", cell: ({ best }) => (best ? nameOf(best) : "none") },
    ...[THROUGHPUT, COST]
      .filter((metric) => METRICS[metric].values.length)
      .map((metric) => ({
        heading: labelOf(metric),
        kind: "number",
        cell: ({ best }) => best && figure(best.value(metric)),
      })),
  ];
  const summary = element("span.quiet", `The best for ${counted(rows.length, "other workload")}`);
  fill(
    "elsewhere",
    rows.length > 0 && disclosure("elsewhere", false, summary, table(columns, rows)),
  );
}

export function drawVerdicts() {
  const gated = Object.entries(DATA.runs).filter(([, { verdict }]) => verdict);
  gated.sort(([, a], [, b]) => inOrder(b.created, a.created));
  const shown = gated.map(([run, { lines, verdict, headline, opening }], number) => {
    const failed = verdict === "worse";
    const all = element("pre", lines.join("\n") || "Nothing differs.");
    const summary = element(
      failed ? "strong.bad" : "strong",
      joined([RUNS.length > 1 && run, headline], ": "),
    );
    return disclosure(
      `verdict ${run}`,
      failed && !number,
      summary,
      failed && element("pre", opening.join("\n")),
      failed ? disclosure(`all of ${run}`, false, "The whole comparison", all) : all,
    );
  });
  // The newest run's losses are the first thing on the page.
  if (gated[0]?.[1].verdict === "worse") byId("answers").before(byId("verdict"));
  fill(
    "verdicts",
    shown.length ? shown : element("p", "There is no baseline, so nothing was gated."),
  );
}

// Of every model and workload, whatever the filters. Points with one cause share an entry.
export function drawFailures() {
  const hasFailed = (point) => point.status === "failed";
  const failed = latest(POINTS).filter(hasFailed);
  const since = POINTS.filter(hasFailed).length - failed.length;
  const causes = [
    ...grouped(failed, (point) => [point.run, point.reason, ...point.evidence].join("\n")).values(),
  ];
  const entries = causes.map((points, number) => {
    const [first] = points;
    const links = points
      .slice(0, POINTS_NAMED)
      .map((point) =>
        pointLink(
          point,
          joined([nameOf(point), !point.is_twin && point.workload, originOf(point)]),
        ),
      );
    const named = bullets(
      [...links, points.length > POINTS_NAMED && `and ${points.length - POINTS_NAMED} more`].filter(
        Boolean,
      ),
    );
    const summary = element("strong.bad", `${counted(points.length, "point")}: ${first.reason}`);
    return disclosure(
      `failure ${number}`,
      number < FAILURES_OPEN,
      summary,
      named,
      first.evidence.length > 0 && element("pre", first.evidence.join("\n")),
      remedyFor(first),
    );
  });
  const unfinished = latest(POINTS).filter((point) =>
    ["pending", "cancelled"].includes(point.status),
  ).length;
  fill(
    "failures",
    entries.length
      ? entries
      : element(
          "p",
          Object.keys(DATA.runs).length
            ? "Nothing failed."
            : "Nothing. Published rows hold only what succeeded.",
        ),
    unfinished > 0 &&
      element("p", `Not measured: ${counted(unfinished, "point")}, pending or cancelled.`),
    since > 0 &&
      element("p.quiet", `Later results have replaced ${counted(since, "earlier failure")}.`),
  );
}

export function drawTally() {
  const statuses = [...grouped(POINTS, statusOf)].map(
    ([status, own]) => `${whole(own.length)} ${status}`,
  );
  const dates = unique(POINTS.map((point) => point.date))
    .filter(Boolean)
    .sort();
  const sources = RUNS.length > 3 ? counted(RUNS.length, "run") : RUNS.join(", ");
  fill(
    "tally",
    joined(
      [sources, unique([dates[0], dates.at(-1)]).join(" to "), statuses.join(", ") || "no points"],
      " · ",
    ),
  );
}
