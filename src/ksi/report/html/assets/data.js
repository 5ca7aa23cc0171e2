// The data lies in the page as compressed chunks, which are unpacked when they are needed.

const POLL_MS = 50;
const keptChunks = new Map();
const taskNumbers = new Map();
let index;

/** Pages are drawn while the browser still reads the rest of a long file. */
async function arrived(name) {
  for (;;) {
    const chunk = document.getElementById(`chunk-${name}`);
    if (chunk?.nextElementSibling || document.readyState !== "loading") return chunk;
    await new Promise((done) => setTimeout(done, POLL_MS));
  }
}

function fromBase64(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}

async function unpack(name) {
  const chunk = await arrived(name);
  try {
    const packed = new Response(fromBase64(chunk.content.textContent)).body;
    return await new Response(packed.pipeThrough(new DecompressionStream("gzip"))).json();
  } catch {
    throw new Error("This part cannot be read. The file may have been cut short.");
  }
}

function byId(name) {
  if (!keptChunks.has(name)) {
    keptChunks.set(name, unpack(name).then((all) => new Map(all.map((it) => [it.id, it]))));
  }
  return keptChunks.get(name);
}

/** The index is not compressed: unpacking would queue behind the reading of the whole file. */
function loadIndex() {
  index = JSON.parse(document.getElementById("index").textContent);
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

/** A generation beyond the plan only tries the final lessons on the hold-outs. */
function generationName(generation) {
  const { generations_planned: planned, state, generations_finished: finished } = index.status;
  const isFinal = planned > 0 && !index.controls.length && generation > (state === "finished" ? finished : planned);
  return isFinal ? "final" : generation;
}

function lastGeneration(status) {
  return status.generations.at(-1)?.generation ?? 0;
}
