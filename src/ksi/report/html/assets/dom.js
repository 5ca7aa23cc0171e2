"use strict";

// Building blocks. A string always becomes a text node, and is never parsed as markup.

const SVG_TAGS = new Set(["svg", "g", "line", "polyline", "circle", "text", "title"]);
const PAGE_SIZE = 50;

/** el("a.big", {href}, ...children). A child that is false, null or empty is skipped. */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  node.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) node.append(child);
  }
  return node;
}

function route(...parts) {
  return "#/" + parts.map((part) => encodeURIComponent(part)).join("/");
}

const number = (value) => value.toLocaleString("en");
const percent = (fraction) => `${Math.round(100 * fraction)}%`;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const words = (name) => name.replaceAll("_", " ").replace("cross task", "cross-task");
const sentence = (name) => words(name).replace(/^./, (first) => first.toUpperCase());
const dotted = (...parts) => parts.filter(Boolean).flatMap((it, at) => (at ? [" · ", it] : [it]));
const range = (count) => Array.from({ length: count }, (_, at) => at + 1);

function dollars(cost) {
  if (cost === null) return "unknown";
  return `$${cost.toFixed(cost > 0 && cost < 0.1 ? 4 : 2)}`;
}

function section(title, ...content) {
  return el("section", el("h2", title), content);
}

function note(...content) {
  return el("p.muted", content);
}

function table(header, rows) {
  const head = el("tr", header.map((title) => el("th", { scope: "col" }, title)));
  const body = rows.map((row) => el("tr", row.map((cell) => el("td", cell))));
  return el("div.scroll", el("table.figures", el("thead", head), el("tbody", body)));
}

/** A long list is drawn a page at a time. */
function paged(items, draw, empty = "Nothing here.") {
  const list = el("div.list");
  const more = el("button.more", { type: "button", onclick: addPage });
  function addPage() {
    const drawn = list.children.length;
    list.append(...items.slice(drawn, drawn + PAGE_SIZE).map(draw));
    const left = items.length - list.children.length;
    more.textContent = `Show more (${number(left)} left)`;
    more.hidden = !left;
  }
  addPage();
  return items.length ? el("div", list, more) : note(empty);
}

/** Buttons that choose what `draw(label)` shows below them. */
function filtered(labels, draw) {
  const shown = el("div");
  const buttons = labels.map((label) =>
    el("button", { type: "button", onclick: () => choose(label) }, label),
  );
  function choose(label) {
    buttons.forEach((it) => it.setAttribute("aria-pressed", it.textContent === label));
    shown.replaceChildren(draw(label));
  }
  choose(labels[0]);
  return el("div", labels.length > 1 && el("div.choices", buttons), shown);
}

/** The text, with each occurrence of the phrases marked. */
function marked(text, phrases) {
  if (!phrases.length) return text;
  const escaped = phrases.map((it) => it.replace(/[.*+?^${}()|[\]\\]/g, "\\$&"));
  const pieces = text.split(new RegExp(`(${escaped.join("|")})`, "i"));
  return pieces.map((piece, at) => (at % 2 ? el("mark", piece) : piece));
}
