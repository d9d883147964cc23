// The fields in which targets are set.

// A target is applied once the typing has paused for this long.
const TYPING_MS = 250;
const EXAMPLES = { s: "2 or 500ms", "0 to 1": "0.99 or 99%" };
const signFor = (metric) => (directionOf(metric) > 0 ? ">" : "<");

// Of the fields as they stand, so that nothing typed is lost to a click on another.
function saveTargets(change = (texts) => texts) {
  const texts = [...byId("targets").querySelectorAll(".target")].map((row) =>
    [...row.querySelectorAll("select, input")].map((field) => field.value).join(""),
  );
  const changed = change(texts);
  choose({ target: changed.length ? changed : "" });
}

// The fields are kept while only their text changes, since someone may be typing in one.
function drawTargets(view, targets) {
  once("targets", [view.metrics, targets.map(({ metric, sign }) => metric + sign)], () => {
    const unused = view.metrics.filter(
      (metric) => !targets.some((target) => target.metric === metric),
    );
    const next = among(unused, INTERACTIVITY, "p99_ttft", "median_ttft");
    const add = () => {
      saveTargets((texts) => [...texts, next + signFor(next)]);
      byId(`target-${targets.length}`).focus();
    };
    fill(
      "targets",
      targets.map((target, number) => targetRow(target, number, view.metrics)),
      next && element("button", { id: "add-target", onclick: add }, "Add a target"),
    );
  });
  targets.forEach(({ metric, typed, value }, number) => {
    const { unit } = METRICS.get(metric);
    const field = byId(`target-${number}`);
    if (field.value !== typed) field.value = typed;
    const hint = element(
      typed ? "span.bad" : "span.quiet",
      ` Not applied: write a number such as ${EXAMPLES[unit] ?? 50}.`,
    );
    fill(
      `target-${number}-unit`,
      (value == null || !/(s|%)\s*$/i.test(typed)) && unit,
      value == null && hint,
    );
  });
}

function targetRow({ metric, sign }, number, metrics) {
  const id = `target-${number}`;
  const menu = (name, choices, chosen, onchange) =>
    element(
      "select",
      { id: `${id}-${name}`, ariaLabel: name, onchange },
      choices.map(([value, text]) => new Option(text, value, false, value === chosen)),
    );
  // Another metric has another unit, so the number does not carry over to it.
  const changeMetric = ({ target }) =>
    saveTargets((texts) => texts.with(number, target.value + signFor(target.value)));
  let pause;
  const oninput = () => {
    clearTimeout(pause);
    pause = setTimeout(saveTargets, TYPING_MS);
  };
  return element(
    "div.target",
    menu("metric", metricChoices(unique([...metrics, metric])), metric, changeMetric),
    menu(
      "bound",
      [
        ["<", "at most"],
        [">", "at least"],
      ],
      sign,
      () => saveTargets(),
    ),
    element("input", { id, type: "text", ariaLabel: "limit", autocomplete: "off", oninput }),
    element("span", { id: `${id}-unit` }),
    action("Remove", () => saveTargets((texts) => texts.toSpliced(number, 1))),
  );
}
