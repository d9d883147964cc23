// Where the GPU time went, in each run and in all.

const USES = { loading: "Loading", measuring: "Measuring", overhead: "Overhead" };

function drawTime() {
  const uses = Object.keys(USES);
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const totalOf = (time) => sum(uses.map((use) => time[use]));
  const runs = Object.entries(DATA.times).filter(([, time]) => totalOf(time) > 0);
  if (!reveal("time", runs.length > 0)) return;
  const all = [
    "All runs",
    Object.fromEntries(uses.map((use) => [use, sum(runs.map(([, time]) => time[use]))])),
  ];
  const [unit, seconds] = totalOf(all[1]) >= 3600 ? ["GPU-hours", 3600] : ["GPU-minutes", 60];
  const swatch = (use) =>
    element("span", { style: `color: ${lookOf(uses.indexOf(use)).color}` }, "■ ");
  const share = (time, use) =>
    element("span", {
      style: `flex: ${time[use] / totalOf(time)}; background: ${lookOf(uses.indexOf(use)).color}`,
    });
  const columns = [
    { heading: "Run", cell: ([run]) => run },
    {
      heading: `Total (${unit})`,
      kind: "number",
      cell: ([, time]) => tenths(totalOf(time) / seconds),
    },
    ...uses.map((use) => ({
      heading: [swatch(use), USES[use]],
      kind: "number",
      cell: ([, time]) =>
        `${tenths(time[use] / seconds)} (${whole((100 * time[use]) / totalOf(time))}%)`,
    })),
    {
      heading: "",
      cell: ([, time]) =>
        element(
          "div.shares",
          uses.map((use) => share(time, use)),
        ),
    },
  ];
  const caption = element(
    "p.quiet",
    "Overhead is probes, warm-up, the clients' set-up, and points that failed.",
  );
  fill(
    "time",
    table(columns, runs.length > 1 ? [all, ...runs] : runs, (row) => row === all && "total"),
    caption,
  );
}
