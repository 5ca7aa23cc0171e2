// The data lies in the page as compressed chunks, which are unpacked when they are needed.

const parsed = new Promise((done) => addEventListener("DOMContentLoaded", done));
const keptChunks = new Map();
const taskNumbers = new Map();
let index;

async function unpack(name) {
  // The first page is drawn while the browser still reads the rest of a long file.
  if (name !== "index") await parsed;
  const chunk = document.getElementById(`chunk-${name}`);
  if (!chunk) throw new Error("This part is missing. The file may have been cut short.");
  const binary = atob(chunk.textContent);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

function byId(name) {
  if (!keptChunks.has(name)) {
    keptChunks.set(name, unpack(name).then((all) => new Map(all.map((it) => [it.id, it]))));
  }
  return keptChunks.get(name);
}

async function loadIndex() {
  index = await unpack("index");
  index.tasks.forEach((task, at) => {
    task.number = at;
    taskNumbers.set(task.id, at);
  });
}

function taskById(id) {
  return index.tasks[taskNumbers.get(id)];
}

function taskLink(id, generation = null) {
  const task = taskById(id);
  if (!task) return id;
  return el("a", { href: route("task", task.number, ...(generation ? [generation] : [])) }, id);
}

function lastGeneration(status) {
  return status.generations.at(-1)?.generation ?? 0;
}
