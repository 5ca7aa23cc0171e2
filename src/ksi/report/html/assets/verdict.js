// The verdict, which is worded in Python, and the tables behind it.

const TONES = { first: "helped", second: "harmed" };

function verdictCard() {
  const { headline, lines, contrast: found, regression, sections } = index.verdict;
  const isMixed = found?.worse_slices.length > 0 && found.better !== "second";
  const tone = regression ? "harmed" : (!isMixed && TONES[found?.better]) || "undecided";
  return el(
    `div.card.verdict.${tone}`,
    el("p.headline", headline),
    lines.map((line) => el("p", line)),
    sections.slice(1).map((it) => el("p", it.headline)),
  );
}

function comparisonSection({ tables, notes }) {
  const [totals, leading, ...others] = tables.map(({ header, rows }) => table(header, rows));
  return section(
    index.is_trial ? "The trial, over all seeds" : "The comparison, over all seeds",
    el(
      "div.card.verdicts",
      totals,
      leading,
      others.length > 0 && el("details", el("summary", "Other measures"), others),
      notes.map((text) => note(text)),
    ),
  );
}

/** Two sides' means, slice by slice, and the tasks on which they differ. */
function contrast({ headline, header, rows, changed, lines }, at) {
  const list = ([name, titles]) => {
    const tasks = Object.entries(titles);
    const heading = `${name}: ${counted(tasks.length, "task")}`;
    if (!tasks.length) return note(heading);
    return el("details", el("summary", heading), paged(`${name} ${at}`, tasks, changedTask));
  };
  return el(
    "div.card.contrast",
    index.verdict.sections.length > 1 && el("p", el("b", headline)),
    table(header, rows),
    Object.entries(changed).map(list),
    lines.map((line) => note(line)),
  );
}

/** In a comparison a task changed on most seeds, and this report holds only one run. */
function changedTask([id, title]) {
  const last = Object.values(taskById(id)?.cells ?? {}).at(-1);
  const here = index.seed !== null && last && `${OUTCOMES[last.outcome].label} in ${thisRun()}`;
  return el("div.muted", dotted(taskLink(id), title, here));
}

function thisRun() {
  return `the arm “${index.label}”, seed ${index.seed}`;
}
