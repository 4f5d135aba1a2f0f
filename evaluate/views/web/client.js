// The page's connection to `routes.py`. The server may stop, and restart with other runs, while the page is open.

const NO_SERVER = "sat-serve does not answer. Check that it is still running.";

const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

let server = { ready: false, runs: [], encoders: [] }; // the latest status, or null if there was no answer

// The page sends one request at a time, so that it can still cancel those of a removed image.
// What the user asks for goes before the first captions of newly added images.
let userTasks = [];
let backgroundTasks = [];
let working = false; // whether a loop is working through the queues
let currentTask = null;

/** Fetches the server's status, and returns whether its models have loaded. */
async function checkServer() {
  server = await fetch("api/status").then((reply) => (reply.ok ? reply.json() : null)).catch(() => null);
  showStatus();
  return server?.ready;
}

function showStatus() {
  const left = userTasks.length + backgroundTasks.length + (currentTask ? 1 : 0);
  let status = left ? `Working… ${left} to go` : "Ready. The server stores no images.";
  if (!server?.ready) status = server ? "Loading the model…" : NO_SERVER;
  if ($("#status").textContent !== status) $("#status").textContent = status;
  $("#status").className = !server ? "notice" : left || !server.ready ? "busy" : "";
  const describe = (name, run) => (server.ready ? `${name}, on ${server.encoders[run]}` : name);
  $("#models").textContent = server?.runs.map(describe).join(" · ") ?? "";
}

/** Returns a file's bytes, or throws an error with a message for the user. */
async function readFile(file) {
  if (file.size > data.max_bytes) {
    throw new Error(`${file.name} is larger than ${data.max_bytes / 1e6} MB. Scale it down.`);
  }
  return file.arrayBuffer().catch(() => {
    throw new Error(`${file.name} cannot be read. If it was moved, renamed or changed, add it again.`);
  });
}

/** Posts an image with these form fields. Returns the response, or throws an error with a message for the user. */
async function post(route, file, fields) {
  const body = new FormData();
  body.append("image", new Blob([await readFile(file)]), file.name);
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  const response = await fetch(route, { method: "POST", body }).catch(() => {
    throw new Error(NO_SERVER);
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: response.statusText }));
  throw new Error(error);
}

/** Queues an async function on behalf of a card, and works through the queues unless that is under way. */
async function enqueue(card, run, inBackground) {
  (inBackground ? backgroundTasks : userTasks).push({ card, run });
  showStatus();
  if (working) return;
  working = true;
  while (userTasks.length || backgroundTasks.length) {
    if (await checkServer()) {
      currentTask = userTasks.shift() ?? backgroundTasks.shift();
      await currentTask?.run();
      currentTask = null;
    } else {
      await pause(300);
    }
  }
  working = false;
  showStatus();
}

function cancelTasks(card) {
  userTasks = userTasks.filter((task) => task.card !== card);
  backgroundTasks = backgroundTasks.filter((task) => task.card !== card);
  showStatus();
}

(async () => {
  for (;;) await pause((await checkServer()) ? 2000 : 500);
})();
