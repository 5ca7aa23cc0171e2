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
function contrast({ headline, header, rows, lines }) {
  const linked = (line) => {
    const [, id, statement] = line.match(/^ {2}(.+?)( {2}.*)/) ?? [];
    return el("div", id ? ["  ", taskLink(id), statement] : line);
  };
  return el("div.card.contrast", el("p", el("b", headline)), table(header, rows), el("div.muted.text", lines.map(linked)));
}
