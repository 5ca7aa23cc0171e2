// The first page: the outcome, the curves, the grid and the cost.

const PHASES = ["seed", "attempt", "task_forum", "cross_task_forum", "distill"];
const WITHOUT_STRATEGY = { no_memory: "memory off", memory_seed_raw_attempts: "own earlier attempts only" };

function overviewPage() {
  const { status, verdict } = index;
  const isTrial = index.is_trial;
  const isScored = (task) => Object.values(task.cells).some((it) => it.score !== null);
  const hasRates = !index.from_transcripts && index.tasks.some(isScored);
  const written = new Date(index.written_at).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
  const thisRunsFigures = [
    el("div.stats", hasRates && rates(status), !isTrial && lessonCount(status), spending(status)),
    troubles(status),
  ];
  const overAll = [
    verdict.tables.length > 0 && comparisonSection(verdict),
    index.plots.length > 0 && section("Score and cost", el("div.columns", index.plots.map(costPlot))),
    verdict.sections.length > 0 && section("What changed", verdict.sections.map(contrast)),
  ];
  return [
    el("h1", status.experiment, el("span.tag", status.state)),
    note(dotted(status.model, ...method(status, isTrial), `as of ${written}`)),
    index.show_hidden && el("p.notice", "This report includes hidden grader output."),
    status.model_labelled_by &&
      el("p.notice", `The scores are model-labelled: ${status.model_labelled_by} gave them.`),
    verdictCard(),
    index.seed === null ? [thisRunsFigures, overAll] : [overAll, oneRunHeading(), thisRunsFigures],
    hasRates && !isTrial && section("Learning curves", curves()),
    section("Cost by phase", costs(status)),
    section("Tasks by generation", taskGrid()),
  ];
}

function oneRunHeading() {
  return [
    el("h2.one-run", `One run: ${thisRun()}`),
    note("All that follows is about this run alone. For another, give ", el("code", "ksi report"), " its name."),
  ];
}

function method({ strategy, generations_finished: finished, generations_planned: planned }, isTrial) {
  if (index.from_transcripts) return [counted(index.tasks.length, "transcript")];
  if (!planned) return [`an evaluation on ${counted(index.tasks.length, "example")}`];
  const runtime = index.runtime && `runtime ${index.runtime}`;
  if (isTrial) return [runtime, `arm “${index.label}” of a trial`];
  return [runtime, WITHOUT_STRATEGY[strategy] ?? `${strategy} strategy`, `${finished} of ${counted(planned, "generation")}`];
}

function troubles({ failed_learning: failed }) {
  const stops = Object.entries(index.early_stops).map(([why, count]) => `${counted(count, "attempt")} ${why}`);
  return [
    stops.length > 0 && el("p.notice", `Cut short: ${stops.join("; ")}.`),
    Object.entries(failed).map(([generation, reason]) =>
      el("p.notice", `No lessons in generation ${generation}, since knowledge calls failed: ${reason}`),
    ),
  ];
}

function rates(status) {
  const finished = status.generations.filter((it) => it.generation <= status.generations_measured);
  const [first, last] = [finished[0], finished.at(-1)];
  const { tries } = status;
  const behind = lastGeneration(status) > status.generations_measured;
  const rate = (title, solved, total, atFirst, when = "") => {
    const start = finished.length > 1 && atFirst !== null ? `, from ${atFirst} in generation 1` : "";
    return total > 0 && stat(title, percent(solved / total), `${solved} of ${total}${when}${start}`);
  };
  return [
    last &&
      rate("Hold-out tasks solved", last.holdouts_solved, status.holdouts, first.holdouts_solved,
        behind ? ` in generation ${last.generation}` : ""),
    rate("Training tasks solved", status.solved, status.tasks, tries > 1 ? first?.solved : null,
      tries > 1 ? `, as the best of ${tries} tries` : ", at the first try"),
  ];
}

function lessonCount({ lessons }) {
  const refused = index.turned_away > 0 && `${counted(index.turned_away, "change")} turned away`;
  const trials = index.candidates > 0 && el("a", { href: route("trials") }, counted(index.candidates, "candidate"));
  return stat("Lessons", number(lessons), dotted(el("a", { href: route("lessons") }, "Read them"), trials, refused));
}

function spending({ spend }) {
  const { calls, cost_usd: cost } = spend;
  if (cost) return stat("Cost", dollars(cost), `${tokensText(spend)} tokens`);
  const detail = spend.unreported ? "Some usage was not reported" : `in ${counted(calls, "model call")}`;
  return stat("Tokens", tokensText(spend), detail + (cost === null ? "; the cost is unknown" : ""));
}

function stat(title, value, detail) {
  return el("div.card", el("div.muted", title), el("div.value", value), el("div.muted", detail));
}

function costs({ spend, spend_by_phase: byPhase, dropped_calls: dropped }) {
  if (!spend.calls && spend.cost_usd !== null) return note("No model call was recorded.");
  const weight = (it) => (spend.cost_usd ? it.cost_usd : it.tokens);
  const figures = (it) => [it.unreported && !it.calls ? "unknown" : number(it.calls), tokensText(it), dollars(it.cost_usd)];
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
