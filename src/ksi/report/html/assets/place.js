// The reader's place on a page. It is kept in the browser's history, so Back returns to it.

function recalled(name) {
  return history.state?.[name];
}

function remember(name, value) {
  history.replaceState({ ...history.state, [name]: value }, "");
}

function linksTo(href) {
  return [...document.querySelectorAll("main a")].filter((it) => it.getAttribute("href") === href);
}

/** `link` is the one by which the reader leaves, if any. */
function rememberPlace(link = null) {
  const href = link?.getAttribute("href");
  remember("place", {
    top: scrollY,
    left: link?.closest(".scroll")?.scrollLeft,
    open: [...document.querySelectorAll("main details")].map((it) => it.open),
    href,
    occurrence: linksTo(href).indexOf(link),
  });
}

function restorePlace({ top, left, open, href, occurrence }) {
  document.querySelectorAll("main details").forEach((it, at) => (it.open = open[at]));
  const link = linksTo(href)[occurrence];
  link?.focus({ preventScroll: true });
  link?.closest(".scroll")?.scrollTo(left, 0);
  scrollTo(0, top);
}
