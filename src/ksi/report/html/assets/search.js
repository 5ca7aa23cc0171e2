// Search. A result holds every word and every quoted phrase of the query.

const SNIPPET_BEFORE = 60;
const SNIPPET_CHARS = 240;
let lastSearch = null;

const withoutAccents = (text) => text.normalize("NFD").replace(/[\u0300-\u036f]/g, "").normalize("NFC");
const LATIN_LETTERS = [0x0c0, 0x180, 0x1e00].flatMap((first) => range(256).map((it) => String.fromCharCode(first + it - 1)));

/** A pattern for each word, and for each phrase in quotation marks. */
function termsOf(query) {
  const terms = [...query.matchAll(/["“]([^"“”]+)["”]|\S+/g)].map(([word, phrase]) => (phrase ?? word).trim());
  const pattern = (term) => term.split(/\s+/).map((word) => [...withoutAccents(word)].map(spellings).join("")).join("\\s+");
  return terms.filter(Boolean).map((term) => new RegExp(pattern(term), "iu"));
}

/** A character with any accent, and as JSON escapes it. */
function spellings(character) {
  const accented = LATIN_LETTERS.filter((it) => withoutAccents(it).toLowerCase() === character.toLowerCase());
  const forms = [character, ...accented];
  const escaped = (form) => form.split("").map((it) => `\\\\u${it.charCodeAt(0).toString(16).padStart(4, "0")}`).join("");
  const literal = forms.map((it) => `\\u{${it.codePointAt(0).toString(16)}}`).join("");
  return `(?:[${literal}][\\u0300-\\u036f]*|${forms.map(escaped).join("|")})`;
}

async function searchPage(query = "") {
  const terms = termsOf(query);
  if (!terms.length) return [el("h1", "Search"), note("Type some words above.")];
  const [lessons, posts] = await Promise.all([byId("lessons"), byId("posts")]);
  const groups = {
    Lessons: [...lessons.values()].map((it) => [route("lesson", it.id), it.text, lessonText(it)]),
    Tasks: index.tasks.map((it) => [route("task", it.number), it.id, `${it.title}\n${it.id}`]),
    "Forum posts": [...posts.values()].map((it) => [route("post", it.id), postTitle(it), postText(it)]),
  };
  const results = Object.entries(groups).map(([name, all]) => {
    const found = all.filter(([, , text]) => matches(text, terms));
    const draw = ([address, title, text]) => hit(marking(address, { find: query }), title, text, terms);
    return found.length > 0 && section(`${name} (${number(found.length)})`, paged(name, found, draw));
  });
  return [el("h1", `Search for “${query}”`), results, attemptResults(query)];
}

function postTitle({ task_id: taskId, generation }) {
  return dotted(taskId, `generation ${generation}`);
}

function matches(text, terms) {
  return terms.every((term) => term.test(text));
}

function hit(href, title, text, terms) {
  const start = Math.max(0, text.search(terms[0]) - SNIPPET_BEFORE);
  const snippet = (start ? "…" : "") + text.slice(start, start + SNIPPET_CHARS);
  return el("a.card.entry", { href }, el("b.text", title), el("div.snippet", marked(snippet, terms)));
}

/** The last search's results are kept, so that Back finds them in place at once. */
function attemptResults(query) {
  const progress = note();
  const list = (found) => paged("attempts", found, (it) => it, "Nothing found.");
  const isKept = lastSearch?.query === query;
  if (!isKept) {
    searchAttempts(query, progress).then(
      (found) => {
        if (!found) return;
        lastSearch = { query, found };
        progress.replaceWith(list(found));
      },
      (error) => progress.replaceChildren(error.message),
    );
  }
  return section("Statements, transcripts and patches", isKept ? list(lastSearch.found) : progress);
}

/** Unpacks one task at a time, and gives up once the reader has moved on. */
async function searchAttempts(query, progress) {
  const terms = termsOf(query);
  const found = [];
  for (const task of index.tasks) {
    progress.textContent = `Searching task ${task.number + 1} of ${index.tasks.length}…`;
    const { statement, attempts } = await unpack(`task-${task.number}`);
    if (!progress.isConnected) return null;
    if (matches(statement, terms) && !matches(`${task.id}\n${task.title}`, terms)) {
      found.push(hit(marking(route("task", task.number), { find: query }), task.id, statement, terms));
    }
    for (const attempt of attempts) {
      const text = attemptText(attempt);
      if (!matches(text, terms)) continue;
      const href = marking(route("task", task.number, attempt.generation), { find: query, attempt: "" });
      found.push(hit(href, dotted(task.id, `generation ${attempt.generation}`), text, terms));
    }
  }
  return found;
}

const asLines = (...texts) => [...new Set(texts.flat(Infinity))].filter(Boolean).join("\n");
const quotesOf = (it) => it.evidence.map(({ quote }) => quote);
const postText = (it) => asLines(Object.values(it.content), quotesOf(it));

function lessonText(it) {
  const earlier = it.history.map(({ text, applies_when: when, reason }) => [text, when, reason]);
  return asLines(it.text, it.applies_when, it.does_not_apply_when, quotesOf(it), earlier, it.id);
}

function attemptText({ answer, feedback, error, transcript, patch, hidden }) {
  const steps = transcript.map((it) => [it.text, it.tool, Object.values(it.input ?? {}), it.output]);
  return asLines(error, answer, feedback, steps, patch, hiddenTexts(hidden ?? {}).map(([, text]) => text));
}
