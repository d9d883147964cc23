// What the reader has chosen. The link alone holds it, so the menus and the charts cannot disagree.

const MOST_COLOURS = 48;
const FEW = 8;
const link = () => new URLSearchParams(location.hash.slice(1));

// A null takes a choice back, and a list gives several. Any other choice closes the point's panel.
function choose(choices) {
  const params = link();
  if (!("sort" in choices)) params.delete("point");
  for (const [name, value] of Object.entries(choices)) {
    params.delete(name);
    for (const each of [value ?? []].flat()) params.append(name, each);
  }
  if (`${params}` === `${link()}`) return;
  history.pushState(null, "", `#${params}`);
  dispatchEvent(new PopStateEvent("popstate"));
}

const pick = (point) => choose({ point: point.number });

// The link's choice if it has data, or else the first of the usual ones that has.
const among = (offered, ...wanted) => wanted.find((each) => offered.includes(each)) ?? offered[0];

const isVariantOf = (curve, server) =>
  curve.startsWith(server) && /^ (by |\S+\.\S+=)/.test(curve.slice(server.length));

class View {
  constructor(params) {
    this.params = params;
    const names = [...VIEWS.keys()];
    this.name = among(
      names,
      params.get("view"),
      names.find((name) => VIEWS.get(name).some((p) => !p.twin && isOk(p))),
    );
    this.all = VIEWS.get(this.name) ?? [];
    // A twin may run where no load does, and that is no choice for the charts.
    const loads = this.all.filter((point) => !point.twin);
    this.main = loads.length ? loads : this.all;
    this.filters = this.#filters();
    this.dates = unique(this.main.map((point) => point.date))
      .filter(Boolean)
      .sort()
      .reverse();
    this.until = this.dates.slice(1).find((date) => date === params.get("until"));
    this.colours = this.#colours();
    this.colour = dimensionCalled(
      among(
        this.colours.map(({ id }) => id),
        params.get("colour"),
        ...this.usualColours(),
      ),
    );

    this.shown = latest(this.passing(this.all), this.colour.id === "run");
    this.loads = this.shown.filter((point) => !point.twin);
    this.measured = this.loads.filter(isOk);
    this.metrics = metricsOf(this.measured);
    this.x = among(this.metrics, params.get("x"), INTERACTIVITY, "median_e2el");
    this.y = among(this.metrics, params.get("y"), THROUGHPUT);
    this.isLog = (axis) => params.getAll("log").includes(axis);
  }

  // Those that pass every filter, or every one `but` that of one dimension.
  passing(points, but) {
    const filters = [...this.filters].filter(([dimension]) => dimension !== but);
    // One twin serves every kind of pace, and all the values of a matrix over the workload.
    const serves = (twin, { key, id }, values) =>
      key
        ? !twin.matrix.has(key)
        : id === "configuration" && [...values].some((curve) => isVariantOf(curve, twin.curve));
    const fits = (point) =>
      filters.every(
        ([dimension, values]) =>
          values.has(dimension.of(point)) || (point.twin && serves(point, dimension, values)),
      );
    return points.filter((point) => (!this.until || point.date <= this.until) && fits(point));
  }

  usualColours() {
    const count = (id) => valuesOf(dimensionCalled(id), this.main).length;
    const isFew = (id) => count(id) > 1 && count(id) <= FEW;
    const oneSystem = count("hardware") === 1 && isFew("configuration");
    return [
      isFew("run") && "run",
      oneSystem && "configuration",
      ...DIMENSIONS.map(({ id }) => id !== "run" && id),
    ];
  }

  #filters() {
    const chosen = DIMENSIONS.map((dimension) => {
      const typed = this.params.getAll(`only.${dimension.id}`);
      return [
        dimension,
        new Set(
          typed.length
            ? valuesOf(dimension, this.main).filter((value) => typed.includes(value))
            : [],
        ),
      ];
    });
    return new Map(chosen.filter(([, values]) => values.size));
  }

  // Those that differ here. Hundreds of configurations are no choice, unless there is no other.
  #colours() {
    const configuration = dimensionCalled("configuration");
    const others = DIMENSIONS.filter(
      (each) => each !== configuration && valuesOf(each, this.main).length > 1,
    );
    const isFew =
      valuesOf(configuration, this.passing(this.main, configuration)).length <= MOST_COLOURS;
    return isFew || !others.length ? [...others, configuration] : others;
  }
}
