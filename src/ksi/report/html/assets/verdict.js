// Whether the lessons helped and what they cost, and the tables behind that.

const SOLVING_PHASES = ["attempt", "grade"];
const TONES = { first: "helped", second: "harmed" };

function verdictCard() {
  const { headline, better, figures, sections } = index.verdict;
  return el(
    `div.card.verdict.${TONES[better] ?? "undecided"}`,
    el("p.headline", headline),
    figures && el("p", figures),
    sections.slice(1).map((it) => el("p", it.headline)),
    priceOfLessons(),
  );
}

function priceOfLessons() {
  const { spend, spend_by_phase: byPhase } = index.status;
  const learning = Object.entries(byPhase).filter(([phase]) => !SOLVING_PHASES.includes(phase));
  const sum = (unit) => learning.reduce((total, [, it]) => total + it[unit], 0);
  const [cost, tokens] = [dollars(sum("cost_usd")), number(sum("tokens"))];
  let amount = `${tokens} of this run's ${number(spend.tokens)} tokens`;
  if (spend.cost_usd) amount = `${cost} of this run's ${dollars(spend.cost_usd)}`;
  else if (spend.unreported) amount = `${tokens} tokens`;
  const added = index.verdict.added_tokens;
  const said = [
    sum("tokens") > 0 && `Learning took ${amount}.`,
    added > 0 && `About ${number(added)} more tokens go into each request.`,
  ].filter(Boolean);
  return said.length > 0 && el("p", said.join(" "));
}

function comparisonSection({ is_trial: isTrial, tables, notes }) {
  const [totals, leading, ...others] = tables.map(({ header, rows }) => table(header, rows));
  return section(
    isTrial ? "The trial, over all seeds" : "The comparison, over all seeds",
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
