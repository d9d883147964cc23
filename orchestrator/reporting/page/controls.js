// The menus and the filters.

// A filter with more letters than this is folded away.
const ROOM_FOR_CHIPS = 110;

function drawControls(view) {
  const names = [...VIEWS.keys()].sort(inOrder).map((name) => [name, name]);
  offer("view", names, view.name, (name) => choose({ view: name }), true);
  offer(
    "colour",
    view.colours.map(({ id, title }) => [id, title]),
    view.colour.id,
    (colour) => choose({ colour }),
  );
  byId("colour").parentNode.hidden ||= !view.loads.length;
  const dates = view.dates.map((date, number) =>
    number ? [date, date] : ["", `the latest (${date})`],
  );
  offer("until", dates, view.until ?? "", (until) => choose({ until: until || null }));
  const cleared = Object.fromEntries(DIMENSIONS.map(({ id }) => [`only.${id}`, null]));
  fill(
    "filters",
    DIMENSIONS.map((dimension) => filterFor(view, dimension)),
    view.filters.size > 0 && action("Show all", () => choose(cleared)),
  );
}

// With none of its values ticked, all are shown.
function filterFor(view, dimension) {
  const chosen = view.filters.get(dimension) ?? new Set();
  const values = unique([
    ...valuesOf(dimension, view.passing(view.main, dimension)),
    ...chosen,
  ]).sort(inOrder);
  if (values.length < 2 && !chosen.size) return null;
  const toggle = (value) =>
    choose({
      [`only.${dimension.id}`]: values.filter((each) => chosen.has(each) !== (each === value)),
    });
  const box = (value) =>
    element("input", {
      type: "checkbox",
      id: `only.${dimension.id}=${value}`,
      checked: chosen.has(value),
      onchange: () => toggle(value),
    });
  const chips = element(
    "div.chips",
    values.map((value) => element("label", box(value), value)),
  );
  if (dimension.id !== "configuration" && values.join().length <= ROOM_FOR_CHIPS)
    return element("fieldset", element("legend", dimension.title), chips);
  return disclosure(
    dimension.id,
    false,
    `${dimension.title}: ${chosen.size || "all"} of ${values.length}`,
    chips,
  );
}
