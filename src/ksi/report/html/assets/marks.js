// Marks the search or the quotation that led to a page, and brings it into view.

const SHORTEST_MARKED = 4;
const MARKABLE = "h1, pre, p.text, dd, blockquote, .tool";
// What the learner's excerpts put before an attempt's own words.
const EXCERPT_PREFIX = /^(The agent was told: |(Its|This) \w+ ha[sd]: |[\w.-]+: |[-+])/;

function phrasePattern(phrases) {
  const longestFirst = phrases.toSorted((a, b) => b.length - a.length);
  return new RegExp(`(${longestFirst.map((it) => it.replace(/[.*+?^${}()|[\]\\]/g, "\\$&")).join("|")})`, "i");
}

/** The text, with each occurrence of the phrases marked. */
function marked(text, phrases) {
  if (!phrases.length) return [text];
  return text.split(phrasePattern(phrases)).map((piece, at) => (at % 2 ? el("mark", piece) : piece));
}

function markWithin(root, phrases) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  for (const node of nodes.filter((it) => it.parentElement.closest(MARKABLE))) {
    node.replaceWith(...marked(node.data, phrases));
  }
}

/** Returns the element to bring into view, if there is one. */
function markPage(page, query) {
  if (query.has("quote")) return markQuotation(page, query.get("quote"), query.get("origin") ?? "");
  if (!query.has("find")) return null;
  const scope = (query.has("attempt") && page.querySelector(".attempt")) || page;
  markWithin(scope, termsOf(query.get("find")));
  return scope.querySelector("mark");
}

/** The part that `origin` names wins a tie. Old stores number the steps of a long attempt otherwise. */
function markQuotation(page, quote, origin) {
  const named = origin.replace(/, failed$/, "").replace(/^diff of .*/s, "diff");
  const parts = [...page.querySelectorAll("[data-origin]")];
  const kindOf = (name) => name.replace(/ \d+$/, "");
  const alike = origin ? parts.filter((it) => kindOf(it.dataset.origin) === kindOf(named)) : parts;
  const found = alike.map((part) => ({ part, phrases: phrasesIn(part, quote) }));
  const rank = ({ part, phrases }) => phrases.join("").length + (part.dataset.origin === named ? 0.5 : 0);
  const [best] = found.filter((it) => it.phrases.length).sort((a, b) => rank(b) - rank(a));
  if (!best) {
    const excerpt = labelled(`Quoted${origin && `: ${origin}`}`, el("pre.code", el("mark", quote)));
    page.querySelector(".attempt h2")?.after(excerpt);
    return excerpt;
  }
  const file = [...best.part.querySelectorAll("[data-file]")].find((it) => origin === `diff of ${it.dataset.file}`);
  best.part.classList.add("quoted");
  markWithin(file ?? best.part, best.phrases);
  const marks = [...best.part.querySelectorAll("mark")];
  const longest = Math.max(...marks.map((it) => it.textContent.length));
  return marks.find((it) => it.textContent.length === longest) ?? best.part;
}

/** Each line of a quotation as this part shows it, where arguments and edits stand apart. */
function phrasesIn(part, quote) {
  const text = [...part.querySelectorAll("pre")].map((it) => it.textContent).join("\n");
  const lines = quote.split("\n").map((it) => it.trim());
  const isThere = (phrase) => phrase && text.includes(phrase);
  const phrases = lines.flatMap((line) => {
    const bare = line.replace(EXCERPT_PREFIX, "").trim();
    return [line, bare].find(isThere) ?? bare.split(/(?:^| )\w+=/).filter(isThere);
  });
  const telling = phrases.filter((it) => it.length >= SHORTEST_MARKED);
  return [...new Set(telling.length ? telling : phrases)];
}

function reveal(target) {
  const folded = target.closest("details");
  if (folded) folded.open = true;
  target.scrollIntoView({ block: "center" });
}
