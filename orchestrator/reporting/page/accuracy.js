// The scores of the twins that pass the filters, each with its error and its floor.

function drawAccuracy(view) {
  const twins = view.shown.filter((point) => point.twin && !point.spared);
  if (!reveal("twins", twins.length > 0)) return;
  const [score, error] = ["score", "stderr"].map((metric) => (twin) => valueOf(twin, metric));
  const barOf = (twin) =>
    score(twin) == null ? [] : [score(twin) - error(twin), score(twin) + error(twin)];
  const marks = twins.flatMap((twin) => [twin.floor ?? [], barOf(twin)].flat());
  const [low, high] = roundRangeOf(marks);
  const places = (value) => value?.toFixed(3);
  const columns = [
    { heading: "Configuration", kind: "wide", cell: (twin) => pointLink(twin, twin.curve) },
    { heading: "Task", cell: (twin) => twin.workload },
    { heading: "Concurrency", kind: "number", cell: (twin) => twin.pace },
    (HAS_DATES || SOURCES.length > 1) && { heading: "When", kind: "whole", cell: originOf },
    { heading: "Score", kind: "number", cell: (twin) => places(score(twin)) ?? statusOf(twin) },
    {
      heading: "Standard error",
      kind: "number",
      cell: (twin) =>
        score(twin) != null && (error(twin) == null ? "not given" : `± ${places(error(twin))}`),
    },
    { heading: "Floor", kind: "number", cell: (twin) => places(twin.floor) ?? "none" },
    marks.length > 0 && {
      heading: `From ${short(low)} to ${short(high)}`,
      cell: (twin) => scaleFor(score(twin), error(twin), twin.floor, low, high),
    },
  ].filter(Boolean);
  const lowestFirst = twins.toSorted(
    (a, b) => inOrder(a.workload, b.workload) || score(a) - score(b),
  );
  const caption = `${counted(twins.length, "score")} of ${twins[0].model}, the lowest first. The bar is one standard error each way, and the upright line is the floor.`;
  fill(
    "twins",
    element("p.quiet", caption),
    table(columns, lowestFirst, (twin) => twin.status === "failed" && "bad"),
  );
}

// In twentieths, and never empty.
function roundRangeOf(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return [Math.floor(20 * sorted[0] - 0.1) / 20, Math.ceil(20 * sorted.at(-1)) / 20];
}

function scaleFor(score, error, floor, low, high) {
  const share = (length) => `${(100 * length) / (high - low)}%`;
  const mark = (kind, at, length) =>
    element(`span.${kind}`, {
      style: `left: ${share(at - low)};${length ? ` width: ${share(length)}` : ""}`,
    });
  return element(
    "div.scale",
    floor != null && mark("floor", floor),
    error > 0 && mark("errorbar", score - error, 2 * error),
    score != null && mark("score", score),
  );
}
