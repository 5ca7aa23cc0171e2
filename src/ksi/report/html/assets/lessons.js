// Lessons: the list, and one lesson with its evidence, credit and history.

const KINDS = {
  transferable_insights: "Insight",
  confirmed_constraints: "Constraint",
  rejected_hypotheses: "Did not work",
  pitfalls: "Pitfall",
  checks: "Check",
  next_steps: "Try next",
};
const CHANGES = {
  add: "added",
  revise: "revised",
  merge: "merged",
  retire: "retired",
  support: "gained evidence",
  import: "imported",
  refuse: "turned away",
};
const LESSON_FILTERS = {
  "Cross-task": (lesson) => lesson.active && !lesson.task_id,
  "For one task": (lesson) => lesson.active && lesson.task_id,
  Retired: (lesson) => !lesson.active && lesson.operation !== "refuse",
};

async function lessonsPage() {
  const lessons = [...(await byId("lessons")).values()].sort((a, b) => b.credit.shown - a.credit.shown);
  const groups = new Map();
  for (const [name, test] of Object.entries(LESSON_FILTERS)) {
    const found = lessons.filter(test);
    if (found.length) groups.set(`${name} (${number(found.length)})`, () => lessonList(name, found));
  }
  const refusals = lessons.flatMap(refusalsOf);
  if (refusals.length) {
    groups.set(`Turned away (${number(refusals.length)})`, () => [
      note("A generation's changes are tried together on the validation tasks, and taken back if they do harm."),
      paged("refusals", refusals, refusalCard),
    ]);
  }
  return [
    el("h1", "Lessons"),
    note("Those shown most often come first. A task that was solved after a lesson was not always solved by it."),
    filtered([...groups.keys()], (name) => groups.get(name)?.() ?? note("There are no lessons.")),
  ];
}

/** A refusal follows, in a lesson's history, the change that it took back. */
function refusalsOf({ id, history }) {
  return history.flatMap((it, at) => (it.operation === "refuse" ? { id, ...it, proposed: history[at - 1] } : []));
}

function refusalCard({ id, generation, reason, proposed }) {
  const change = `${CHANGES[proposed.operation] ?? proposed.operation} in generation ${generation}`;
  return el(
    "a.card.entry",
    { href: route("lesson", id) },
    el("div.text", proposed.text),
    el("div.muted", `${sentence(change)}, and taken back: ${reason}`),
  );
}

/** With a `generation`, each lesson is worded as it was when that generation began. */
function lessonList(name, lessons, generation = Infinity) {
  const card = (lesson) => {
    const { text } = lesson.history.findLast((it) => it.generation < generation) ?? lesson;
    const { shown, solved } = lesson.credit;
    const quote = lesson.evidence.findLast((it) => it.imported || it.generation < generation)?.quote;
    return el(
      "a.card.entry",
      { href: route("lesson", lesson.id) },
      el("div.text", text),
      quote && quote !== text && el("div.excerpt", quote),
      el("div.muted", dotted(...standing(lesson), shown && `shown ${number(shown)}, then solved ${number(solved)}`)),
    );
  };
  return paged(name, lessons, card);
}

function standing(lesson) {
  return [
    KINDS[lesson.kind],
    `${lesson.confidence} confidence`,
    lesson.task_id && `for ${lesson.task_id}`,
    lesson.pinned && "pinned",
    !lesson.active && (lesson.operation === "refuse" ? "turned away" : "retired"),
  ];
}

async function lessonPage(id) {
  const [lessons, posts] = await Promise.all([byId("lessons"), byId("posts")]);
  const lesson = lessons.get(id);
  if (!lesson) throw new Error("There is no such lesson in this report.");
  const { shown, solved, improved } = lesson.credit;
  const wordings = new Set(lesson.history.map((it) => it.text));
  const candidates = index.candidates ? await unpack("candidates") : [];
  const trials = candidates
    .map((it, number) => ({ ...it, number }))
    .filter((it) => [...it.added, ...it.removed].some((text) => wordings.has(text)));
  const quotes = lesson.evidence.map((it) => evidence(it, posts));
  return [
    el("h1", `Lesson ${lesson.id}`),
    note(dotted(...standing(lesson))),
    el(
      "div.card.lesson",
      el("p.text", lesson.text),
      labelled("Applies when", lesson.applies_when && el("p.text", lesson.applies_when)),
      labelled("Does not apply when", lesson.does_not_apply_when && el("p.text", lesson.does_not_apply_when)),
    ),
    trials.length > 0 && section("Trials", paged("trials", trials, candidateCard)),
    section("Evidence", quotes.length ? el("div.list", quotes) : note("It quotes no attempt.")),
    section(
      "What followed",
      el(
        "div.stats",
        stat("Shown to", number(shown), "scored training attempts"),
        stat("Then solved", number(solved), shown > 0 && `${percent(solved / shown)} of them`),
        stat("Improved", number(improved), "without solving"),
      ),
      note(
        "This is association, not cause. ",
        el("code", `ksi lessons test ${lesson.id}`), " runs the same tasks with and without it.",
      ),
    ),
    section("History", el("ol.steps", lesson.history.map((it, at, all) => version(it, all[at - 1], lessons)))),
  ];
}

function evidence({ quote, task_id: taskId, generation, origin, post_id: postId, imported }, posts) {
  const task = !imported && taskById(taskId);
  const source = task?.cells?.[generation]
    ? el("a", { href: marking(route("task", task.number, generation), { quote, origin }) }, `${taskId}, generation ${generation}`)
    : imported && "from another experiment";
  const post = !imported && posts?.has(postId) && el("a", { href: route("post", postId) }, "forum post");
  return el("figure.quote", el("blockquote", quote), el("figcaption.muted", dotted(source, origin, post)));
}

function version({ generation, operation, text, reason, applies_when: when }, previous, lessons) {
  const linked = (word) => (lessons.has(word) ? el("a", { href: route("lesson", word) }, word) : word);
  return el(
    "li",
    el("h3", dotted(generation ? `Generation ${generation}` : "At the start", CHANGES[operation] ?? operation)),
    text !== previous?.text && el("p.text", text),
    when && when !== previous?.applies_when && el("p.text.muted", `Applies when: ${when}`),
    reason && el("p.text.muted", reason.split(/(\s+)/).map(linked)),
  );
}
