// The forums: threads by generation, and the thread of one post.

const FORUMS = { "Task forum": "task", "Cross-task forum": "cross_task" };

async function forumPage(chosen) {
  const posts = await byId("posts");
  const generations = [...new Set([...posts.values()].map((post) => post.generation))];
  if (!generations.length) return [el("h1", "Forum"), note("There are no posts.")];
  const generation = generations.includes(+chosen) ? +chosen : generations[0];
  const tabs = generations.map((it) =>
    el("a", { href: route("forum", it), "aria-current": it === generation ? "page" : null }, `Gen ${it}`),
  );
  const threads = threadsOf(posts).filter(([first]) => first.generation === generation);
  const within = (name) => threads.filter(([first]) => first.forum === FORUMS[name]);
  return [
    el("h1", "Forum"),
    note("After each generation, agents reflect on their own task, and then on what others can use."),
    el("nav.attempts", { "aria-label": "Generations" }, tabs),
    filtered(
      Object.keys(FORUMS).filter((name) => within(name).length),
      (name) => paged(name, within(name), thread),
    ),
  ];
}

async function postPage(id) {
  const found = threadsOf(await byId("posts")).find((posts) => posts.some((post) => post.id === id));
  if (!found) throw new Error("There is no such post in this report.");
  const { generation } = found[0];
  return [
    el("h1", "Forum thread"),
    note(el("a", { href: route("forum", generation) }, `All threads of generation ${generation}`)),
    thread(found, id),
  ];
}

/** A reply joins the post that it answers. A task's own posts of one generation stay together. */
function threadsOf(posts) {
  const threads = new Map();
  const keys = new Map();
  for (const post of posts.values()) {
    const own = post.forum === "task" ? JSON.stringify([post.generation, post.task_id]) : post.id;
    const answered = posts.get(post.reply_to)?.generation === post.generation;
    const key = (answered && keys.get(post.reply_to)) || own;
    keys.set(post.id, key);
    if (!threads.has(key)) threads.set(key, []);
    threads.get(key).push(post);
  }
  return [...threads.values()];
}

function thread(posts, currentId = null) {
  const cards = posts.map(postCard);
  if (posts.length > 1) cards[posts.findIndex((it) => it.id === currentId)]?.classList.add("current");
  return el("div.thread", cards);
}

function postCard(post) {
  const author = post.task_id === null ? "The strategy" : taskLink(post.task_id, post.generation);
  const answers = post.reply_to && el("a", { href: route("post", post.reply_to) }, "in reply");
  const fields = Object.entries(post.content).filter(([, text]) => text);
  return el(
    "article.card",
    el("div.muted", dotted(el("b", author), `${words(post.forum)} forum`, `round ${post.round}`, answers)),
    el("dl", fields.map(([name, text]) => [el("dt", sentence(name)), el("dd.text", text)])),
    post.evidence.map((it) => evidence(it)),
  );
}
