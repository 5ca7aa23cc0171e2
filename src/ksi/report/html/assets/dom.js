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

/** A route that also says what to mark there. */
function marking(address, query) {
  return `${address}?${new URLSearchParams(query)}`;
}

const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const words = (name) => name.replaceAll("_", " ").replace("cross task", "cross-task");
const sentence = (name) => words(name).replace(/^./, (first) => first.toUpperCase());
const dotted = (...parts) => parts.filter(Boolean).flatMap((it, at) => (at ? [" · ", it] : [it]));
const range = (count) => Array.from({ length: count }, (_, at) => at + 1);

/** Rounds, but never onto or across one of the `bounds`: 0.9996 must not read as 1. */
function rounded(value, digits, bounds) {
  const result = +value.toFixed(digits);
  const isTrue = bounds.every((it) => Math.sign(result - it) === Math.sign(value - it));
  return isTrue ? result : digits < 15 ? rounded(value, digits + 1, bounds) : value;
}

const percent = (fraction) => `${rounded(100 * fraction, 0, [0, 100])}%`;
const scoreText = (score) => `score ${rounded(score, 3, [0, 1, index.solved_threshold])}`;

function dollars(cost) {
  if (cost === null) return "unknown";
  return `$${cost.toFixed(cost > 0 && cost < 0.1 ? 4 : 2)}`;
}

function tokensText({ tokens, estimated, unreported }) {
  if (unreported) return tokens ? `≥${number(tokens)}` : "unknown";
  return (estimated ? "≈" : "") + number(tokens);
}

function section(title, ...content) {
  return el("section", el("h2", title), content);
}

function note(...content) {
  return el("p.muted", content);
}

function table(header, rows) {
  const head = el("tr", header.map((title) => el("th", { scope: "col" }, title)));
  const body = rows.map((row) => el("tr", row.map((cell, at) => el("td", { "data-title": header[at] }, cell))));
  return el("div.scroll", el("table.figures", el("thead", head), el("tbody", body)));
}

/** A long list is drawn a page at a time. Its `name` tells it from the page's other lists. */
function paged(name, items, draw, empty = "Nothing here.") {
  const list = el("div.list");
  const more = el("button.more", { type: "button", onclick: showMore });
  function drawUpTo(count) {
    list.append(...items.slice(list.children.length, count).map((it) => draw(it)));
    const left = items.length - list.children.length;
    more.textContent = `Show more (${number(left)} left)`;
    more.hidden = !left;
  }
  function showMore() {
    drawUpTo(list.children.length + PAGE_SIZE);
    remember(`length of ${name}`, list.children.length);
  }
  drawUpTo(recalled(`length of ${name}`) ?? PAGE_SIZE);
  return items.length ? el("div", list, more) : note(empty);
}

/** Buttons that choose what `draw(label)` shows below them. */
function filtered(labels, draw) {
  const shown = el("div");
  const press = (label) => {
    remember("filter", label);
    choose(label);
  };
  const buttons = labels.map((label) => el("button", { type: "button", onclick: () => press(label) }, label));
  function choose(label) {
    buttons.forEach((it) => it.setAttribute("aria-pressed", it.textContent === label));
    shown.replaceChildren(el("div", draw(label)));
  }
  choose(labels.find((it) => it === recalled("filter")) ?? labels[0]);
  return el("div", labels.length > 1 && el("div.choices", buttons), shown);
}
