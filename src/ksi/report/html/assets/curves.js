// Learning curves, for this experiment and its controls, and score against cost.

const CHART = { width: 460, height: 220, left: 42, right: 14, top: 10, bottom: 28 };
const SERIES_STYLES = 6;
const SERIES_GAP = 7;
const MEASURES = [
  {
    title: "Hold-out tasks",
    about: "Solved in each generation",
    solved: "holdouts_solved",
    total: "holdouts",
    isMeasured: (generation) => !generation.holdouts_waiting,
  },
  {
    title: "Training tasks",
    about: "Solved so far: the best of as many tries as generations",
    solved: "solved",
    total: "tasks",
    // A generation beyond the plan only tries the final lessons on the hold-outs.
    isMeasured: ({ generation }, run) => generation <= run.generations_planned,
  },
];

function curves() {
  const runs = [{ ...index.status, label: index.label }, ...index.controls];
  const measures = MEASURES.filter((measure) => index.status[measure.total]);
  const last = Math.max(...runs.map(lastGeneration));
  const isUnfinished = (run, measure) => pointsOf(measure, run).at(-1)?.generation > run.generations_measured;
  const unfinished = runs.some((run) => measures.some((it) => isUnfinished(run, it)));
  const unscored = runs
    .flatMap((run) => run.generations)
    .reduce((sum, it) => sum + it.unscored + it.holdouts_unscored, 0);
  const command = index.status.comparison_command;
  return [
    el("div.columns", measures.map((measure) => chart(measure, runs, last))),
    runs.length > 1 && el("p.legend", runs.map(legendEntry)),
    unfinished && note("A hollow point marks a generation that is not finished."),
    unscored > 0 &&
      note(`The curves count ${counted(unscored, "unscored attempt")} as not solved.`),
    runs.length === 1 && !index.verdict.contrast &&
      note(
        "No control is drawn. More generations also mean more tries, so a rising training curve ",
        "alone does not show learning.",
        ...(command ? [" To see whether lessons help, run: ", el("code", command)] : []),
      ),
    el("details", el("summary", "The numbers"), measures.map((it) => numbers(it, runs, last))),
  ];
}

function pointsOf(measure, run) {
  return run.generations.filter((it) => measure.isMeasured(it, run));
}

function seriesClass(at) {
  return at ? `series-${1 + ((at - 1) % (SERIES_STYLES - 1))}` : "series-0";
}

function sample(at, isLine = true) {
  const mark = isLine ? el("polyline", { points: "0,5 26,5" }) : el("circle", { cx: 5, cy: 5, r: 4 });
  return el(`svg.series.${seriesClass(at)}`, { width: isLine ? 26 : 10, height: 10 }, mark);
}

function legendEntry(run, at) {
  return el("span", sample(at), run.label, !at && " (this run)");
}

function chart(measure, runs, last) {
  const { width, height, left, right, top, bottom } = CHART;
  const x = (generation) => left + ((generation - 0.5) / last) * (width - left - right);
  const y = (rate) => top + (1 - rate) * (height - top - bottom);
  const ticks = range(last)
    .filter((generation) => (generation - 1) % Math.ceil(last / 12) === 0)
    .map((it) => el("text", { x: x(it), y: height - 8, "text-anchor": "middle" }, generationName(it)));
  // Each run stands a little to the side, so that equal values do not hide each other.
  const aside = (at) => (it) => x(it) + SERIES_GAP * (at - (runs.length - 1) / 2);
  const lines = runs.map((run, at) => run[measure.total] > 0 && series(measure, run, at, aside(at), y));
  const label = `${measure.title} by generation. The numbers follow in a table.`;
  const frame = { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label };
  return el(
    "figure.card",
    el("figcaption", el("b", measure.title), el("div.muted", measure.about)),
    el("svg.chart", frame, rules(y, percent), ticks, lines),
    el("div.axis", "generation"),
  );
}

function rules(y, label) {
  const { width, left, right } = CHART;
  return [0, 0.25, 0.5, 0.75, 1].map((share) => [
    el("line", { x1: left, x2: width - right, y1: y(share), y2: y(share) }),
    el("text", { x: left - 8, y: y(share) + 4, "text-anchor": "end" }, label(share)),
  ]);
}

/** Mean score against dollars or tokens. Both axes start at zero. */
function costPlot({ title, unit, series: lines }) {
  const { width, height, left, right, top, bottom } = CHART;
  const points = lines.flatMap((it) => it.points);
  const dearest = 1.1 * Math.max(...points.map(([cost]) => cost));
  const best = Math.max(1, ...points.map(([, score]) => score));
  const x = (cost) => left + (cost / dearest) * (width - left - right);
  const y = (share) => top + (1 - share) * (height - top - bottom);
  const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 2 });
  const costText = (cost) => (unit === "dollars" ? "$" : "") + short.format(cost);
  const step = +(dearest / 3.5).toPrecision(1);
  const ticks = [0, ...range(Math.floor(dearest / step))].map((it) =>
    el("text", { x: x(it * step), y: height - 8, "text-anchor": "middle" }, costText(it * step)),
  );
  const line = ({ label, points: own }, at) =>
    el(
      `g.series.${seriesClass(at)}`,
      el("polyline", { points: own.map(([cost, score]) => `${x(cost)},${y(score / best)}`).join(" ") }),
      own.map(([cost, score]) =>
        el(
          "circle",
          { cx: x(cost), cy: y(score / best), r: own.length > 1 ? 3 : 5 },
          el("title", `${label}: ${score.toFixed(2)} for ${costText(cost)}`),
        ),
      ),
    );
  const frame = { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title };
  return el(
    "figure.card",
    el("figcaption", el("b", title)),
    el("svg.plot", frame, rules(y, (share) => (share * best).toFixed(2)), ticks, lines.map(line)),
    el("div.axis", unit),
    el("p.key", lines.map((it, at) => el("span", sample(at, it.points.length > 1), it.label))),
  );
}

// Training tasks may be added later, so each generation has its own count of them.
const totalOf = (measure, run, generation) => generation[measure.total] ?? run[measure.total];

function series(measure, run, at, x, y) {
  const total = (it) => totalOf(measure, run, it);
  const place = (it) => ({ cx: x(it.generation), cy: y(it[measure.solved] / total(it)) });
  const dots = pointsOf(measure, run).map((it) =>
    el(
      it.generation > run.generations_measured ? "circle.hollow" : "circle",
      { ...place(it), r: at ? 2.5 : 3.5 },
      el("title", `${run.label}, generation ${it.generation}: ${it[measure.solved]} of ${total(it)}`),
    ),
  );
  const points = pointsOf(measure, run).map(place).map(({ cx, cy }) => `${cx},${cy}`);
  return el(`g.series.${seriesClass(at)}`, el("polyline", { points: points.join(" ") }), dots);
}

function numbers(measure, runs, last) {
  const cell = (run, generation) => {
    const found = pointsOf(measure, run).find((it) => it.generation === generation);
    return found ? `${found[measure.solved]}/${totalOf(measure, run, found)}` : "";
  };
  const rows = runs.map((run) => [run.label, ...range(last).map((it) => cell(run, it))]);
  return table([measure.title, ...range(last).map(generationName)], rows);
}
