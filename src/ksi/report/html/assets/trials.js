// How the lessons were earned: each candidate, its trial, and the attempts that decided it.

const SIDES = { without: "Without it", with: "With it" };

async function trialsPage() {
  const candidates = (await unpack("candidates")).map((it, number) => ({ ...it, number }));
  const groups = new Map();
  for (const [name, isKept] of [["Kept", true], ["Refused", false]]) {
    const found = candidates.filter((it) => it.trial.kept === isKept);
    if (found.length) groups.set(`${name} (${number(found.length)})`, found);
  }
  return [
    el("h1", "Trials"),
    note("A trial attempts training tasks with a candidate and without it. Its scores chose the lessons, so they overstate the gain."),
    filtered([...groups.keys()], (name) => paged(name, groups.get(name) ?? [], candidateCard, "Nothing was tried.")),
  ];
}

function candidateCard(candidate) {
  return el(
    "a.card.entry",
    { href: route("trial", candidate.number) },
    changeTexts(candidate).map((text) => el("div.text", text)),
    el("div.muted", dotted(`generation ${candidate.trial.generation}`, decision(candidate.trial), trialScores(candidate))),
  );
}

function changeTexts({ added, removed }) {
  const texts = [...added, ...removed.map((text) => `Remove: ${text}`)];
  return texts.length ? texts : ["The same lessons, presented in another way."];
}

function decision({ kept, reason }) {
  return `${kept ? "Kept" : "Refused"}: ${reason}`;
}

/** Validation's reason has its scores already. */
function trialScores({ trial: { task_ids: tasks, score_without: without, score_with: withIt } }) {
  return tasks.length > 0 && `${without.toFixed(2)} to ${withIt.toFixed(2)} on ${counted(tasks.length, "task")}`;
}

async function trialPage(at) {
  const candidate = (await unpack("candidates"))[at];
  if (!candidate) throw new Error("There is no such trial in this report.");
  const { trial, form } = candidate;
  const tasks = [...new Set([...candidate.without, ...candidate.with].map((it) => it.task))];
  const cells = (side, task) =>
    el("div.tries", candidate[side].filter((it) => it.task === task).map((it) => triedLink(it, side, at)));
  const rows = tasks.map((task) => [taskLink(task), cells("without", task), cells("with", task)]);
  const tokens = (count) => number(Math.round(count));
  return [
    el("h1", `Trial ${+at + 1}`, el("span.tag", trial.kept ? "kept" : "refused")),
    note(dotted(`generation ${trial.generation}`, words(form), trial.version && `version ${trial.version}`)),
    el("div.card.lesson", changeTexts(candidate).map((text) => el("p.text", text))),
    el("p", decision(trial)),
    tasks.length > 0 && [
      el(
        "div.stats",
        stat("Mean score", trial.score_with.toFixed(2), `${trial.score_without.toFixed(2)} without it`),
        stat("Tasks better", number(trial.better), `${number(trial.worse)} worse`),
        trial.tokens_with > 0 && stat("Tokens a task", tokens(trial.tokens_with), `${tokens(trial.tokens_without)} without it`),
      ),
      section("Attempts", el("div.card.tried", table(["Task", ...Object.values(SIDES)], rows))),
    ],
  ];
}

function triedLink({ task, number: taskNumber, key, outcome }, side, trialNumber) {
  const label = `${task}, ${SIDES[side].toLowerCase()}: ${OUTCOMES[outcome].label}`;
  const href = route("tried", trialNumber, side, taskNumber, key);
  return el(`a.cell.${outcome}`, { href, title: label, "aria-label": label }, OUTCOMES[outcome].sign);
}

async function triedPage(trialNumber, side, taskNumber, key) {
  const details = await unpack(`tried-${taskNumber}`);
  const attempt = details.attempts[key];
  if (!attempt) throw new Error("There is no such attempt in this report.");
  const trial = el("a", { href: route("trial", trialNumber) }, `Trial ${+trialNumber + 1}`);
  return [
    el("h1", details.id),
    note(trial, `, ${side === "with" ? "with" : "without"} the candidate. It counts toward no score of the run.`),
    section("Statement", statement(details)),
    el("div.attempt", await attemptSections({ id: null }, attempt)),
  ];
}
