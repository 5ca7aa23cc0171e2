// One task, and one of its attempts: the grade, the transcript, the patch and the discussion.

const SHORTEST_MARKED = 4;

/** `quote` is the evidence or the search that led here, and is marked wherever it occurs. */
async function attemptPage(taskNumber, generation, quote = "") {
  const task = index.tasks[taskNumber];
  if (!task) throw new Error("There is no such task in this report.");
  const details = await unpack(`task-${task.number}`);
  const attempt = details.attempts.find((it) => it.generation === +generation) ?? details.attempts.at(-1);
  return [
    el("h1", task.id, task.holdout && holdoutTag()),
    el("nav.attempts", { "aria-label": "Attempts" }, details.attempts.map((it) => tab(task, it, attempt))),
    section("Statement", statement(details)),
    attempt ? await attemptSections(task, attempt, quote) : note("No attempt has been graded yet."),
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

async function attemptSections(task, attempt, quote) {
  const [lessons, posts] = await Promise.all([byId("lessons"), byId("posts")]);
  const isOwn = (it) => it.task_id === task.id && it.generation === attempt.generation && !it.imported;
  const shown = attempt.lessons_shown.map((id) => lessons.get(id)).filter(Boolean);
  const taught = [...lessons.values()].filter((lesson) => lesson.evidence.some(isOwn));
  const own = [...posts.values()].filter(isOwn);
  const phrases = phrasesOf(quote, attempt);
  const text = (content, style) => block(content, style, phrases);
  const steps = attempt.transcript.filter((it) => it.type !== "message" || it.text !== attempt.answer);
  return [
    section(
      `Generation ${attempt.generation}`,
      el("p", el(`span.pill.${attempt.outcome}`, OUTCOMES[attempt.outcome].label), " ", facts(attempt)),
      attempt.tampered_files.length > 0 &&
        el("p.notice", `It changed files that decide the grade: ${attempt.tampered_files.join(", ")}`),
      attempt.ended_early && el("p.notice", attempt.ended_early),
      labelled("Why there is no verdict", text(attempt.error, "prose")),
      labelled(attempt.ended_early ? "Last message" : "Final answer", text(attempt.answer)),
      labelled("Grader's feedback", text(attempt.feedback)),
      pictures(attempt.pictures),
    ),
    shown.length > 0 && section("Lessons it was shown", lessonList(shown, attempt.generation)),
    steps.length > 0 && section("Transcript", el("ol.steps", steps.map((it) => step(it, text)))),
    attempt.patch && section("Patch", patch(attempt.patch)),
    attempt.hidden && section("Hidden grader output", hiddenOutput(attempt.hidden, text)),
    taught.length > 0 && section("Lessons that quote it", lessonList(taught)),
    own.length > 0 && section("Its forum posts", paged(own, postCard)),
  ];
}

function facts({ score, outcome, tokens, facts: known }) {
  const listed = Object.entries(known)
    .filter(([name, value]) => name !== "resolved" && value !== outcome)
    .map(([name, value]) => `${words(name)} ${value}`);
  const scored = score !== null && `score ${+score.toFixed(3)}`;
  return el("span.muted", dotted(scored, ...listed, tokens && `${number(tokens)} tokens`));
}

/** A quoted step is the tool's name, its arguments side by side, and what it printed. */
function phrasesOf(quote, attempt) {
  const action = quote.match(/^\w+: (.*)/)?.[1];
  const inputs = attempt.transcript.flatMap((it) => Object.values(it.input ?? {}));
  const quoted = action ? inputs.filter((it) => quote.includes(it)) : [];
  const lines = [quote, action ?? "", ...quoted].flatMap((it) => it.split("\n")).map((it) => it.trim());
  return lines.filter((line) => line && (line.length >= SHORTEST_MARKED || line === quote));
}

function block(content, style = "code", phrases = []) {
  return content && el(`pre.${style}`, { tabindex: 0 }, marked(content, phrases));
}

function labelled(label, content) {
  return content && el("div.labelled", el("h3", label), content);
}

function step(entry, text) {
  if (entry.type === "message") return el("li", labelled("Agent", text(entry.text, "prose")));
  if (entry.type === "other") return el("li", text(entry.text));
  if (entry.type === "send_back") {
    const withheld = note("Hidden grader output. ", el("code", "--show-hidden"), " includes it.");
    return el("li", labelled("Sent back", entry.withheld ? withheld : text(entry.text)));
  }
  const inputs = Object.entries(entry.input);
  return el(
    "li",
    el("h3", entry.tool, entry.is_error && el("span.pill.failed", "error")),
    el(
      "div.call",
      inputs.map(([name, value]) => [inputs.length > 1 && el("div.argument", name), text(value)]),
      text(entry.output, "output"),
    ),
  );
}

function patch(content) {
  const kinds = [[/^diff --git /, "file"], [/^(@@|\+\+\+ |--- )/, "place"], [/^\+/, "added"], [/^-/, "removed"]];
  const lines = content.trimEnd().split("\n").map((line) => {
    const kind = kinds.find(([pattern]) => pattern.test(line))?.[1] ?? "same";
    return el(`div.${kind}`, line || " ");
  });
  return el("pre.code.patch", { tabindex: 0 }, lines);
}

function hiddenOutput(hidden, text) {
  const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
  return Object.values(hidden).flatMap(Object.entries).map(([name, it]) => labelled(name, text(asText(it))));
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
