// The task-by-generation grid. It is one stop for the Tab key; the arrow keys move within it.

const OUTCOMES = {
  solved: { sign: "✓", label: "solved" },
  partial: { sign: "◐", label: "partly solved" },
  failed: { sign: "×", label: "failed" },
  unscored: { sign: "?", label: "unscored" },
  carried: { sign: "·", label: "solved earlier" },
};
const hasOutcome = (task, outcome) => Object.values(task.cells).some((it) => it.outcome === outcome);
const TASK_FILTERS = {
  All: () => true,
  Training: (task) => !task.holdout,
  "Hold-out": (task) => task.holdout,
  "Never solved": (task) => !hasOutcome(task, "solved"),
  Unscored: (task) => hasOutcome(task, "unscored"),
  "Cut short": (task) => Object.values(task.cells).some((it) => it.ended_early),
};

function taskGrid() {
  const useful = Object.keys(TASK_FILTERS).filter((name) => {
    const count = index.tasks.filter(TASK_FILTERS[name]).length;
    return name === "All" || (count > 0 && count < index.tasks.length);
  });
  const legend = Object.entries(OUTCOMES).map(([name, { sign, label }]) =>
    el("span", el(`span.cell.${name}`, sign), label),
  );
  const stops = Object.keys(index.early_stops);
  return [
    el("p.legend", legend, stops.length > 0 && el("span", el("span.cell.cut-short"), "cut short")),
    filtered(useful, (name) => gridOf(index.tasks.filter(TASK_FILTERS[name]))),
    note("Unscored means that there was no verdict, which is not a failure."),
  ];
}

function gridOf(tasks) {
  const generations = range(lastGeneration(index.status));
  const head = el(
    "tr",
    el("th", { scope: "col" }, "Task"),
    generations.map((it) => el("th", { scope: "col", title: `Generation ${it}` }, generationName(it))),
    el("th.prompt", { scope: "col" }, "Statement"),
  );
  const row = (task) => {
    const name = el("a", { href: route("task", task.number), tabindex: -1 }, task.id);
    return el(
      "tr",
      el("th", { scope: "row", title: task.id }, el("div", name, task.holdout && holdoutTag())),
      generations.map((it) => el("td", task.cells[it] && cellLink(task, it, -1))),
      el("td.prompt", task.title),
    );
  };
  const body = el("tbody", tasks.slice(0, PAGE_SIZE).map(row));
  const addRest = () => tasks.slice(PAGE_SIZE).forEach((task) => body.append(row(task)));
  // The first view need not wait for rows far below it, unless the reader comes back to them.
  if (recalled("place")) addRest();
  else requestAnimationFrame(() => setTimeout(addRest));
  const grid = el("table.grid", { onkeydown: moveInGrid, onfocusin: keepOneTabStop }, el("thead", head), body);
  grid.querySelector("a")?.setAttribute("tabindex", 0);
  return el("div.card", el("div.scroll", grid));
}

function holdoutTag() {
  return el("span.tag", "hold-out");
}

function cellLink(task, generation, tabindex = null) {
  const { outcome, score, carried_from: earlier, ended_early: why } = task.cells[generation];
  const kind = earlier ? "carried" : outcome;
  const detail = kind === "partial" ? `, ${scoreText(score)}` : "";
  const label = `${task.id}, generation ${generation}: ${OUTCOMES[kind].label}${detail}${why ? `; it ${why}` : ""}`;
  const href = route("task", task.number, earlier ?? generation);
  const attributes = { href, title: label, "aria-label": label, tabindex };
  return el(`a.cell.${kind}${why ? ".cut-short" : ""}`, attributes, OUTCOMES[kind].sign);
}

function keepOneTabStop(event) {
  event.currentTarget.querySelector('[tabindex="0"]').tabIndex = -1;
  event.target.tabIndex = 0;
}

function moveInGrid(event) {
  const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
  if (!step[event.key] || event.altKey || event.metaKey) return;
  const [down, across] = step[event.key];
  const rows = event.currentTarget.rows;
  let row = event.target.closest("tr").rowIndex;
  let column = event.target.closest("td, th").cellIndex;
  for (let cell; (cell = rows[(row += down)]?.cells[(column += across)]); ) {
    const link = cell.querySelector("a");
    if (!link) continue;
    link.focus();
    break;
  }
  event.preventDefault();
}
