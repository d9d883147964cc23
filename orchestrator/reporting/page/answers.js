// What the page opens with: the best point, its cost, the gate's verdict, and what failed.

const FAILURES_OPEN = 2;
const POINTS_NAMED = 6;

function drawBest(view, targets, best) {
  byId("best").hidden = !view.main.some((point) => !point.twin);
  const limits = inForce(targets).map(targetText).join(", and ");
  const scope = `${subjectOf(view)}: the most throughput per GPU ${limits ? `with ${limits}` : "at any latency, as no target is set"}.`;
  const ruledOut = latest(view.measured).filter((point) => point.inaccurate).length;
  fill(
    "answer",
    best ? answerFor(best, targets) : element("p.headline", noAnswer(view, targets)),
    element(
      "p.quiet",
      scope,
      ruledOut > 0 && ` Left out: ${counted(ruledOut, "point")} whose twin missed its floor.`,
    ),
  );
  drawTargets(view, targets);
  drawElsewhere(view);
}

function answerFor(best, targets) {
  const cost = valueOf(best, COST);
  const achieved = unique([INTERACTIVITY, ...targets.map(({ metric }) => metric)]).filter(
    (metric) => valueOf(best, metric) != null,
  );
  const figures = achieved.map((metric) =>
    joined(
      [METRICS.get(metric).title, figure(valueOf(best, metric)), METRICS.get(metric).unit],
      " ",
    ),
  );
  return [
    element(
      "p.headline",
      `${tenths(valueOf(best, THROUGHPUT))} tok/s/GPU`,
      cost != null && ` at ${dollars(cost)} a million tokens`,
    ),
    element("p", pointLink(best), element("span.quiet", ` ${originOf(best)}`)),
    element(
      "p",
      capital(joined(figures, "; ")),
      figures.length > 0 && ". ",
      cost == null && element("span.quiet", "Its cost is not known: make the report with --price."),
    ),
    best.searched &&
      !best.best &&
      element("p.bad", "Its search has not confirmed it with a second measurement."),
  ];
}

function noAnswer(view, targets) {
  if (!view.measured.length) return "No point here has a result.";
  return inForce(targets).length
    ? "No point meets the targets."
    : "No point keeps up and is accurate.";
}

function drawElsewhere(view) {
  const others = [...VIEWS]
    .filter(([name, points]) => name !== view.name && !points[0].twin)
    .sort(([a], [b]) => inOrder(a, b));
  const rows = others.map(([name, points]) => {
    const loads = points.filter((point) => !point.twin);
    return { name, best: bestOf(view.passing(loads), targetsFor(view.params, loads)) };
  });
  const columns = [
    {
      heading: "Model and workload",
      cell: ({ name }) => action(name, () => choose({ view: name })),
    },
    { heading: "Best", cell: ({ best }) => (best ? nameOf(best) : "none") },
    ...[THROUGHPUT, COST]
      .filter((metric) => METRICS.get(metric).values.length)
      .map((metric) => ({
        heading: labelOf(metric),
        kind: "number",
        cell: ({ best }) => best && figure(valueOf(best, metric)),
      })),
  ];
  const summary = element("span.quiet", `The best for ${counted(rows.length, "other workload")}`);
  fill(
    "elsewhere",
    rows.length > 0 && disclosure("elsewhere", false, summary, table(columns, rows)),
  );
}

function drawVerdicts() {
  const createdOf = ({ run }) => DATA.runs[run]?.created ?? "";
  const verdicts = DATA.verdicts.toSorted((a, b) => inOrder(createdOf(b), createdOf(a)));
  const shown = verdicts.map(({ run, lines, failed }, number) => {
    const summary = element(
      failed ? "strong.bad" : "strong",
      joined([SOURCES.length > 1 && run, lines.at(-1)], ": "),
    );
    return disclosure(
      `verdict ${run}`,
      failed && !number,
      summary,
      element("pre", lines.slice(0, -1).join("\n") || "Nothing differs."),
    );
  });
  fill(
    "verdicts",
    shown.length ? shown : element("p", "There is no baseline, so nothing was gated."),
  );
}

// Of every model and workload, whatever the filters. Points with one cause share an entry.
function drawFailures() {
  const hasFailed = (point) => point.status === "failed";
  const failed = latest(POINTS).filter(hasFailed);
  const since = POINTS.filter(hasFailed).length - failed.length;
  const causes = [
    ...grouped(failed, (point) =>
      [point.source, point.reason, ...point.evidence].join("\n"),
    ).values(),
  ];
  const entries = causes.map((points, number) => {
    const [first] = points;
    const links = points
      .slice(0, POINTS_NAMED)
      .map((point) =>
        pointLink(point, joined([nameOf(point), !point.twin && point.workload, originOf(point)])),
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
          Object.keys(DATA.times).length
            ? "Nothing failed."
            : "Nothing. Published rows hold only what succeeded.",
        ),
    unfinished > 0 &&
      element("p", `Not measured: ${counted(unfinished, "point")}, pending or cancelled.`),
    since > 0 &&
      element("p.quiet", `Later results have replaced ${counted(since, "earlier failure")}.`),
  );
}

function drawTally() {
  const statuses = [...grouped(POINTS, statusOf)].map(
    ([status, own]) => `${whole(own.length)} ${status}`,
  );
  const dates = unique(POINTS.map((point) => point.date))
    .filter(Boolean)
    .sort();
  const sources = SOURCES.length > 3 ? counted(SOURCES.length, "run") : SOURCES.join(", ");
  fill(
    "tally",
    joined(
      [sources, unique([dates[0], dates.at(-1)]).join(" to "), statuses.join(", ") || "no points"],
      " · ",
    ),
  );
}
