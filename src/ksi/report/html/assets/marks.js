// Marks the search or the quotation that led to a page, and brings it into view.

const SHORTEST_MARKED = 4;
const MARKABLE = "h1, pre, p.text, dd, blockquote, .tool";
// What the learner's excerpts put before an attempt's own words.
const EXCERPT_PREFIX = /^(The agent was told: |(Its|This) \w+ ha[sd]: |[\w.-]+: |[-+])/;

/** The text, with each match of the patterns marked. */
function marked(text, patterns) {
  const longestFirst = patterns.map((it) => it.source).toSorted((a, b) => b.length - a.length);
  if (!patterns.length) return [text];
  const pieces = text.split(new RegExp(`(${longestFirst.join("|")})`, "iu"));
  return pieces.map((piece, at) => (at % 2 ? el("mark", piece) : piece));
}

function markableTexts(root) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  return nodes.filter((it) => it.parentElement.closest(MARKABLE));
}

/** Marks each phrase once, where they stand in their order and closest together. */
function markInOrder(root, phrases) {
  const nodes = markableTexts(root);
  const text = nodes.map((it) => it.data).join("");
  let end = 0;
  const found = phrases.filter((phrase) => {
    const at = text.indexOf(phrase, end);
    if (at >= 0) end = at + phrase.length;
    return at >= 0;
  });
  let [node, nodeStart] = [null, text.length];
  // From the last to the first, since splitting a node moves only what follows.
  for (const phrase of found.toReversed()) {
    end = text.lastIndexOf(phrase, end - phrase.length);
    while (nodeStart > end) nodeStart -= (node = nodes.pop()).length;
    const piece = node.splitText(end - nodeStart);
    if (piece.length > phrase.length) piece.splitText(phrase.length);
    piece.replaceWith(el("mark", piece.data));
  }
}

/** Returns the element to bring into view, if there is one. */
function markPage(page, query) {
  if (query.has("quote")) return markQuotation(page, query.get("quote"), query.get("origin") ?? "");
  if (!query.has("find")) return null;
  const scope = (query.has("attempt") && page.querySelector(".attempt")) || page;
  const terms = termsOf(query.get("find"));
  for (const node of markableTexts(scope)) node.replaceWith(...marked(node.data, terms));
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
  markInOrder(file ?? best.part, best.phrases);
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
  return telling.length ? telling : phrases;
}

function reveal(target) {
  const folded = target.closest("details");
  if (folded) folded.open = true;
  target.scrollIntoView({ block: "center" });
}
