// Draws the page that the address names, and wires up the header.

const TYPING_PAUSE_MS = 250;
const PAGES = new Map([
  ["", { draw: overviewPage, tab: "#/" }],
  ["task", { draw: attemptPage }],
  ["lessons", { draw: lessonsPage, tab: "#/lessons" }],
  ["lesson", { draw: lessonPage, tab: "#/lessons" }],
  ["trials", { draw: trialsPage, tab: "#/trials" }],
  ["trial", { draw: trialPage, tab: "#/trials" }],
  ["tried", { draw: triedPage, tab: "#/trials" }],
  ["forum", { draw: forumPage, tab: "#/forum" }],
  ["post", { draw: postPage, tab: "#/forum" }],
  ["search", { draw: searchPage }],
]);
const main = document.querySelector("main");
const searchBox = document.getElementById("search");
let drawing = 0;

async function draw() {
  const turn = ++drawing;
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [name, ...parts] = path.split("/");
  const page = PAGES.get(name) ?? PAGES.get("");
  let content;
  try {
    const values = parts.map(decodeURIComponent);
    if (document.activeElement !== searchBox) searchBox.value = name === "search" ? (values[0] ?? "") : "";
    content = await page.draw(...values);
  } catch (error) {
    content = el("p.notice", error.message);
  }
  if (turn !== drawing) return;
  main.replaceChildren(el(name ? "div.narrow" : "div", content));
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.getAttribute("href") === page.tab ? "page" : null;
  }
  if (document.activeElement !== searchBox && turn > 1) main.focus({ preventScroll: true });
  const target = markPage(main, new URLSearchParams(query));
  scrollTo(0, 0);
  if (target) reveal(target);
  if (recalled("place")) restorePlace(recalled("place"));
}

function search() {
  const address = route("search", searchBox.value.toWellFormed());
  // Each letter must not add a step to the browser's history.
  if (location.hash.startsWith("#/search")) return location.replace(address);
  rememberPlace();
  location.hash = address;
}

function switchTheme() {
  const root = document.documentElement;
  root.dataset.theme = getComputedStyle(root).colorScheme === "dark" ? "light" : "dark";
}

let typing;
history.scrollRestoration = "manual";
addEventListener("hashchange", draw);
addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (link) rememberPlace(link);
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === searchBox) return;
  event.preventDefault();
  searchBox.focus();
  searchBox.select();
});
searchBox.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(search, TYPING_PAUSE_MS);
});
document.getElementById("theme").addEventListener("click", switchTheme);
loadIndex();
document.querySelector('.top a[href="#/trials"]').hidden = !index.candidates;
document.querySelector('.top a[href="#/forum"]').hidden = !index.has_posts;
draw();
