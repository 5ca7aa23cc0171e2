// The first page: the outcome, the curves, the grid and the cost.

const PHASES = ["seed", "attempt", "task_forum", "cross_task_forum", "distill"];

function overviewPage() {
  const { status } = index;
  const written = new Date(index.written_at);
  return [
    el("h1", status.experiment, el("span.tag", status.state)),
    note(
      dotted(
        status.model,
        `${status.strategy} strategy`,
        `${status.generations_finished} of ${counted(status.generations_planned, "generation")}`,
        `as of ${written.toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" })}`,
      ),
    ),
    index.show_hidden && el("p.notice", "This report includes hidden grader output."),
    status.model_labelled_by &&
      el("p.notice", `The scores are model-labelled: ${status.model_labelled_by} gave them.`),
    el("div.stats", headlines(status)),
    index.effect && section("What the lessons changed", contrast(index.effect)),
    section("Learning curves", curves()),
    section("Cost by phase", costs(status)),
    section("Tasks by generation", taskGrid()),
  ];
}

function headlines(status) {
  const finished = status.generations.filter((it) => it.generation <= status.generations_measured);
  const [first, last] = [finished[0], finished.at(-1)];
  const { tries } = status;
  const behind = lastGeneration(status) > status.generations_measured;
  const rate = (title, solved, total, atFirst, when = "") => {
    const start = finished.length > 1 ? `, from ${atFirst} in generation 1` : "";
    return total > 0 && stat(title, percent(solved / total), `${solved} of ${total}${when}${start}`);
  };
  const { tokens, calls, cost_usd: cost } = status.spend;
  const unknown = cost === null ? "; the cost is unknown" : "";
  return [
    last &&
      rate("Hold-out tasks solved", last.holdouts_solved, status.holdouts, first.holdouts_solved,
        behind ? ` in generation ${last.generation}` : ""),
    rate("Training tasks solved", status.solved, status.tasks, first?.solved,
      tries > 1 ? `, as the best of ${tries} tries` : ""),
    stat("Lessons", number(status.lessons), el("a", { href: route("lessons") }, "Read them")),
    cost
      ? stat("Cost", dollars(cost), `${number(tokens)} tokens`)
      : stat("Tokens", number(tokens), `in ${counted(calls, "model call")}${unknown}`),
  ];
}

function stat(title, value, detail) {
  return el("div.card", el("div.muted", title), el("div.value", value), el("div.muted", detail));
}

function costs({ spend, spend_by_phase: byPhase, dropped_calls: dropped }) {
  if (!spend.calls && spend.cost_usd !== null) return note("No model call was recorded.");
  const weight = (it) => (spend.cost_usd ? it.cost_usd : it.tokens);
  const figures = (it) => [
    number(it.calls),
    (it.estimated ? "≈ " : "") + number(it.tokens),
    dollars(it.cost_usd),
  ];
  const phases = [...new Set([...PHASES, ...Object.keys(byPhase)])].filter((it) => byPhase[it]);
  const rows = phases.map((phase) => {
    const share = weight(byPhase[phase]) / (weight(spend) || 1);
    const bar = el("span");
    bar.style.width = percent(share);
    return [sentence(phase), el("div.bar", el("div", bar), percent(share)), ...figures(byPhase[phase])];
  });
  const header = ["Phase", spend.cost_usd ? "Share of cost" : "Share of tokens", "Calls", "Tokens", "Cost"];
  return [
    el("div.card.costs", table(header, [...rows, ["Total", "", ...figures(spend)]])),
    dropped > 0 && note(`${counted(dropped, "knowledge call")} gave nothing usable.`),
  ];
}
