// One task, and one of its attempts: the grade, the transcript, the patch and the discussion.

const SPEAKERS = { message: "Agent", user_message: "The agent was told" };

async function attemptPage(taskNumber, generation) {
  const task = index.tasks[taskNumber];
  if (!task) throw new Error("There is no such task in this report.");
  const details = await unpack(`task-${task.number}`);
  const attempt = details.attempts.find((it) => it.generation === +generation) ?? details.attempts.at(-1);
  return [
    el("h1", task.id, task.holdout && holdoutTag()),
    task.slices.length > 0 && note(dotted(...task.slices)),
    el("nav.attempts", { "aria-label": "Attempts" }, details.attempts.map((it) => tab(task, it, attempt))),
    section("Statement", statement(details)),
    attempt ? el("div.attempt", await attemptSections(task, attempt)) : note("No attempt has been graded yet."),
  ];
}

function statement(details) {
  const text = block(details.statement, "prose");
  if (!details.pictures.length) return text;
  return [pictures(details.pictures), el("details", el("summary", "As text"), text)];
}

function tab(task, attempt, current) {
  const { generation, outcome } = attempt;
  const attributes = {
    href: route("task", task.number, generation),
    "aria-current": attempt === current ? "page" : null,
    "aria-label": `Generation ${generation}: ${OUTCOMES[outcome].label}`,
  };
  return el("a", attributes, el(`span.cell.${outcome}`, OUTCOMES[outcome].sign), `Gen ${generation}`);
}

async function attemptSections(task, attempt) {
  const [lessons, posts] = await Promise.all([byId("lessons"), byId("posts")]);
  const isOwn = (it) => task.id !== null && it.task_id === task.id && it.generation === attempt.generation && !it.imported;
  const shown = attempt.lessons_shown.map((id) => lessons.get(id)).filter(Boolean);
  const taught = [...lessons.values()].filter((lesson) => lesson.evidence.some(isOwn));
  const own = [...posts.values()].filter(isOwn);
  const steps = attempt.transcript.filter((it) => it.type !== "message" || it.text !== attempt.answer);
  return [
    section(
      `Generation ${attempt.generation}`,
      el("p", el(`span.pill.${attempt.outcome}`, OUTCOMES[attempt.outcome].label), " ", facts(attempt)),
      attempt.tampered_files.length > 0 &&
        el("p.notice", `It changed files that decide the grade: ${attempt.tampered_files.join(", ")}`),
      attempt.ended_early && el("p.notice", attempt.ended_early),
      labelled("Why there is no verdict", block(attempt.error, "prose")),
      quotable("final answer", labelled(attempt.ended_early ? "Last message" : "Final answer", block(attempt.answer))),
      quotable("grader feedback", labelled("Grader's feedback", block(attempt.feedback))),
      attempt.hint && note(attempt.hint),
      pictures(attempt.pictures),
    ),
    shown.length > 0 && section("Lessons it was shown", lessonList("shown", shown, attempt.generation)),
    steps.length > 0 && section("Transcript", el("ol.steps", steps.map(step))),
    attempt.patch && section("What it changed", quotable("diff", patch(attempt.patch))),
    attempt.hidden &&
      section("Hidden grader output", hiddenTexts(attempt.hidden).map(([name, it]) => labelled(name, block(it)))),
    taught.length > 0 && section("Lessons that quote it", lessonList("taught", taught)),
    own.length > 0 && section("Its forum posts", paged("posts", own, postCard)),
  ];
}

function facts({ score, outcome, tokens, facts: known, metrics }) {
  const listed = Object.entries({ ...known, ...metrics })
    .filter(([name, value]) => name !== "resolved" && value !== outcome)
    .map(([name, value]) => `${words(name)} ${value}`);
  const judged = index.status.model_labelled_by ? " (model-labelled)" : "";
  const scored = score !== null && scoreText(score) + judged;
  return el("span.muted", dotted(scored, ...listed, tokens && `${number(tokens)} tokens`));
}

/** `origin` is the name by which a quotation refers to this part of the attempt. */
function quotable(origin, part) {
  if (part) part.dataset.origin = origin;
  return part;
}

function block(content, style = "code") {
  return content && el(`pre.${style}`, { tabindex: 0 }, content);
}

function labelled(label, content) {
  return content && el("div.labelled", el("h3", label), content);
}

function step(entry) {
  const [title, body] = titleAndBody(entry);
  const item = el("li", el("h3", dotted(entry.number && `Step ${entry.number}`, title)), body);
  return entry.number ? quotable(`step ${entry.number}`, item) : item;
}

function titleAndBody(entry) {
  if (entry.type in SPEAKERS) return [SPEAKERS[entry.type], block(entry.text, "prose")];
  if (entry.type === "other") return ["Recorded", block(entry.text)];
  if (entry.type === "send_back") {
    const withheld = note("Hidden grader output. ", el("code", "--show-hidden"), " includes it.");
    return ["Sent back", entry.withheld ? withheld : block(entry.text)];
  }
  const inputs = Object.entries(entry.input);
  return [
    [el("span.tool", entry.tool), entry.is_error && el("span.pill.failed", "error")],
    el(
      "div.call",
      inputs.map(([name, value]) => [inputs.length > 1 && el("div.argument", name), block(value)]),
      block(entry.output, "output"),
    ),
  ];
}

function patch(content) {
  return el("div.list", content.trimEnd().split(/\n(?=diff --git )/).map(changedFile));
}

/** Only the lines before the first hunk are a header: later, `--- note` is a removed `-- note`. */
function changedFile(text) {
  const lines = text.split("\n");
  const firstHunk = lines.findIndex((line) => line.startsWith("@@"));
  const kinds = lines.map((line, at) =>
    firstHunk < 0 || at <= firstHunk ? "place" : ({ "+": "added", "-": "removed", "@": "place" }[line[0]] ?? "same"),
  );
  const count = (kind) => number(kinds.filter((it) => it === kind).length);
  const path = lines[0].match(/ "?b\/(.*?)"?$/)?.[1];
  return el(
    "div",
    { "data-file": path },
    el("h3", dotted(path, firstHunk >= 0 && `+${count("added")} −${count("removed")}`)),
    el("pre.code.patch", { tabindex: 0 }, lines.map((line, at) => el(`div.${kinds[at]}`, `${line}\n`))),
  );
}

function hiddenTexts(hidden) {
  const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
  return Object.values(hidden).flatMap(Object.entries).map(([name, value]) => [name, asText(value)]);
}

function pictures(drawn) {
  return drawn.length > 0 && el("div.pictures", drawn.map(picture));
}

function picture({ caption, cells, palette }) {
  const columns = Math.max(1, ...cells.map((row) => row.length));
  const size = Math.max(2, Math.min(20, Math.floor(240 / Math.max(columns, cells.length))));
  const [width, height] = [columns * size, cells.length * size];
  const canvas = el("canvas", { width: 2 * width, height: 2 * height, role: "img", "aria-label": caption });
  canvas.style.width = `${width}px`;
  const pen = canvas.getContext("2d");
  pen.scale(2, 2);
  cells.forEach((row, y) =>
    row.forEach((value, x) => {
      pen.fillStyle = palette[value] || "transparent";
      pen.fillRect(x * size + 0.25, y * size + 0.25, size - 0.5, size - 0.5);
    }),
  );
  return el("figure", canvas, el("figcaption.muted", caption));
}
