// The menus, the filters and the targets.

// A filter with more letters than this is folded away.
const ROOM_FOR_CHIPS = 110;

function drawControls(view) {
  const names = [...VIEWS.keys()].sort(inOrder).map((name) => [name, name]);
  offer("view", names, view.name, (name) => choose({ view: name }), true);
  offer("colour", view.colours.map(({ id, title }) => [id, title]), view.colour.id, (colour) => choose({ colour }));
  byId("colour").parentNode.hidden ||= !view.loads.length;
  const dates = view.dates.map((date, number) => (number ? [date, date] : ["", `the latest (${date})`]));
  offer("until", dates, view.until ?? "", (until) => choose({ until: until || null }));
  const cleared = Object.fromEntries(DIMENSIONS.map(({ id }) => [`only.${id}`, null]));
  fill("filters", DIMENSIONS.map((dimension) => filterFor(view, dimension)), view.filters.size > 0 && action("Show all", () => choose(cleared)));
}

// With none of its values ticked, all are shown.
function filterFor(view, dimension) {
  const chosen = view.filters.get(dimension) ?? new Set();
  const values = unique([...valuesOf(dimension, view.passing(view.main, dimension)), ...chosen]).sort(inOrder);
  if (values.length < 2 && !chosen.size) return null;
  const toggle = (value) => choose({ [`only.${dimension.id}`]: values.filter((each) => chosen.has(each) !== (each === value)) });
  const box = (value) => element("input", { type: "checkbox", id: `only.${dimension.id}=${value}`, checked: chosen.has(value), onchange: () => toggle(value) });
  const chips = element("div.chips", values.map((value) => element("label", box(value), value)));
  if (dimension.id !== "configuration" && values.join().length <= ROOM_FOR_CHIPS) return element("fieldset", element("legend", dimension.title), chips);
  return disclosure(dimension.id, false, `${dimension.title}: ${chosen.size || "all"} of ${values.length}`, chips);
}

const signFor = (metric) => (directionOf(metric) > 0 ? ">" : "<");

function drawTargets(view, targets) {
  const save = (own) => choose({ target: own.length ? own.map(({ metric, sign, typed }) => metric + sign + typed) : "" });
  const rows = targets.map((target, number) => {
    const edit = (changes) => save(targets.with(number, { ...target, ...changes }));
    return targetRow(target, `target-${number}`, unique([...view.metrics, target.metric]), edit, () => save(targets.toSpliced(number, 1)));
  });
  const unused = view.metrics.filter((metric) => !targets.some((target) => target.metric === metric));
  const next = among(unused, INTERACTIVITY, "p99_ttft", "median_ttft");
  const add = () => {
    save([...targets, { metric: next, sign: signFor(next), typed: "" }]);
    byId(`target-${targets.length}`).focus();
  };
  fill("targets", rows, next && element("button", { id: "add-target", onclick: add }, "Add a target"));
}

// Another metric has another unit, so the number does not carry over to it.
function targetRow({ metric, sign, typed, value }, id, metrics, edit, remove) {
  const menu = (name, choices, chosen, onchoice) => element(
    "select",
    { id: `${id}-${name}`, ariaLabel: name, onchange: (event) => onchoice(event.target.value) },
    choices.map(([each, text]) => new Option(text, each, false, each === chosen)),
  );
  const { unit } = METRICS.get(metric);
  const example = { s: "2 or 500ms", "0 to 1": "0.99 or 99%" }[unit] ?? "50";
  // After the event, since the field cannot be replaced while it is losing the focus.
  const onchange = ({ target }) => setTimeout(() => edit({ typed: target.value }));
  return element(
    "div.target",
    menu("metric", metricChoices(metrics), metric, (other) => edit({ metric: other, sign: signFor(other), typed: "" })),
    menu("bound", [["<", "at most"], [">", "at least"]], sign, (other) => edit({ sign: other })),
    element("input", { id, type: "text", value: typed, ariaLabel: "limit", autocomplete: "off", onchange }),
    /(s|%)\s*$/i.test(typed) && value != null ? "" : unit,
    action("Remove", remove),
    value == null && element(typed ? "span.bad" : "span.quiet", `Not applied: write a number such as ${example}.`),
  );
}
