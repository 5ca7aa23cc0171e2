// Search. A result holds every word of the query.

const SNIPPET_BEFORE = 60;
const SNIPPET_CHARS = 240;

async function searchPage(query = "") {
  const terms = query.toLowerCase().split(/\s+/).filter(Boolean);
  if (!terms.length) return [el("h1", "Search"), note("Type some words above.")];
  const [lessons, posts] = await Promise.all([byId("lessons"), byId("posts")]);
  const find = (items, textOf) => [...items].filter((it) => matches(textOf(it), terms));
  const quotes = (it) => it.evidence.map(({ quote }) => quote).join("\n");
  const postText = (it) => `${Object.values(it.content).join("\n")}\n${quotes(it)}`;
  const taskHit = (it) => hit(route("task", it.number), it.id, it.title, terms);
  const postHit = (it) =>
    hit(route("post", it.id), dotted(it.task_id, `generation ${it.generation}`), postText(it), terms);
  const groups = [
    ["Lessons", find(lessons.values(), (it) => [it.id, it.text, it.applies_when, quotes(it)].join("\n"))],
    ["Tasks", find(index.tasks, (it) => `${it.id}\n${it.title}`), taskHit],
    ["Forum posts", find(posts.values(), postText), postHit],
  ];
  const transcripts = section("Statements, transcripts and patches");
  const results = groups.map(
    ([title, found, draw]) =>
      found.length > 0 &&
      section(`${title} (${number(found.length)})`, draw ? paged(found, draw) : lessonList(found, Infinity, terms)),
  );
  searchAttempts(terms, transcripts).catch((error) => transcripts.append(note(error.message)));
  return [el("h1", `Search for “${query}”`), results, transcripts];
}

function matches(text, terms) {
  const lower = text.toLowerCase();
  return terms.every((term) => lower.includes(term));
}

function hit(href, title, text, terms) {
  const start = Math.max(0, text.toLowerCase().indexOf(terms[0]) - SNIPPET_BEFORE);
  const snippet = (start ? "…" : "") + text.slice(start, start + SNIPPET_CHARS);
  return el("a.card.entry", { href }, el("b", title), el("div.excerpt", marked(snippet, terms)));
}

/** Unpacks one task at a time, and gives up once the reader has moved on. */
async function searchAttempts(terms, into) {
  const progress = into.appendChild(note());
  const found = [];
  for (const task of index.tasks) {
    progress.textContent = `Searching task ${task.number + 1} of ${index.tasks.length}…`;
    const { statement, attempts } = await unpack(`task-${task.number}`);
    if (!into.isConnected) return;
    if (matches(statement, terms) && !matches(`${task.id}\n${task.title}`, terms)) {
      found.push(hit(route("task", task.number), task.id, statement, terms));
    }
    for (const attempt of attempts) {
      const text = attemptText(attempt);
      if (!matches(text, terms)) continue;
      const href = route("task", task.number, attempt.generation, terms.join("\n").toWellFormed());
      found.push(hit(href, dotted(task.id, `generation ${attempt.generation}`), text, terms));
    }
  }
  progress.replaceWith(paged(found, (it) => it, "Nothing found."));
}

function attemptText({ answer, feedback, error, transcript, patch }) {
  const steps = transcript.flatMap((it) => [it.text, ...Object.values(it.input ?? {}), it.output]);
  return [answer, feedback, error, ...steps, patch].filter(Boolean).join("\n");
}
