// Learning curves, for this experiment and its controls.

const CHART = { width: 460, height: 220, left: 42, right: 14, top: 10, bottom: 28 };
const SERIES_STYLES = 5;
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
    runs.length === 1 &&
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

function legendEntry(run, at) {
  const stroke = el("polyline", { points: "0,5 26,5" });
  const sample = el(`svg.series.${seriesClass(at)}`, { width: 26, height: 10 }, stroke);
  return el("span", sample, run.label, !at && " (this run)");
}

function chart(measure, runs, last) {
  const { width, height, left, right, top, bottom } = CHART;
  const x = (generation) => left + ((generation - 0.5) / last) * (width - left - right);
  const y = (rate) => top + (1 - rate) * (height - top - bottom);
  const rules = [0, 0.25, 0.5, 0.75, 1].map((rate) => [
    el("line", { x1: left, x2: width - right, y1: y(rate), y2: y(rate) }),
    el("text", { x: left - 8, y: y(rate) + 4, "text-anchor": "end" }, percent(rate)),
  ]);
  const ticks = range(last)
    .filter((generation) => (generation - 1) % Math.ceil(last / 12) === 0)
    .map((it) => el("text", { x: x(it), y: height - 8, "text-anchor": "middle" }, it));
  // Each run stands a little to the side, so that equal values do not hide each other.
  const aside = (at) => (it) => x(it) + SERIES_GAP * (at - (runs.length - 1) / 2);
  const lines = runs.map((run, at) => run[measure.total] > 0 && series(measure, run, at, aside(at), y));
  const label = `${measure.title} by generation. The numbers follow in a table.`;
  const frame = { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label };
  return el(
    "figure.card",
    el("figcaption", el("b", measure.title), el("div.muted", measure.about)),
    el("svg.chart", frame, rules, ticks, lines),
    el("div.axis", "generation"),
  );
}

function series(measure, run, at, x, y) {
  const total = run[measure.total];
  const place = (it) => ({ cx: x(it.generation), cy: y(it[measure.solved] / total) });
  const dots = pointsOf(measure, run).map((it) =>
    el(
      it.generation > run.generations_measured ? "circle.hollow" : "circle",
      { ...place(it), r: at ? 2.5 : 3.5 },
      el("title", `${run.label}, generation ${it.generation}: ${it[measure.solved]} of ${total}`),
    ),
  );
  const points = pointsOf(measure, run).map(place).map(({ cx, cy }) => `${cx},${cy}`);
  return el(`g.series.${seriesClass(at)}`, el("polyline", { points: points.join(" ") }), dots);
}

function numbers(measure, runs, last) {
  const cell = (run, generation) => {
    const found = pointsOf(measure, run).find((it) => it.generation === generation);
    return found ? `${found[measure.solved]}/${run[measure.total]}` : "";
  };
  const rows = runs.map((run) => [run.label, ...range(last).map((it) => cell(run, it))]);
  return table([measure.title, ...range(last)], rows);
}
