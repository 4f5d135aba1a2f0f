// The page of `sat-serve`: photos go to `routes.py`, and each gets a pane for every run, and one
// caption that the user may correct and take along.

const PICTURE_FORMATS = ["png", "pdf", "svg"];
const NO_SERVER = "sat-serve does not answer. Is it still running?";

const button = (label, onclick, more) => element("button", { type: "button", onclick, ...more }, label);
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function download(blob, name) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// The server, which may stop, and start again with other runs, while the page is open.

let server = { ready: false, runs: [], encoders: [] }; // its last status, or null if it gave none

async function checkServer() {
  server = await fetch("api/status").then((reply) => (reply.ok ? reply.json() : null)).catch(() => null);
  sayStatus();
  return server?.ready;
}

function sayStatus() {
  const left = asked.length + backlog.length + (working ? 1 : 0);
  let status = left ? `Working… ${left} to go` : "Ready. The server keeps no photo.";
  if (!server?.ready) status = server ? "Loading the model…" : NO_SERVER;
  if ($("#status").textContent !== status) $("#status").textContent = status;
  $("#status").className = !server ? "notice" : left || !server.ready ? "busy" : "";
  const named = (name, run) => (server.ready ? `${name}, on ${server.encoders[run]}` : name);
  $("#models").textContent = server?.runs.map(named).join(" · ") ?? "";
}

/** The server's answer, or an error whose message is for the user. */
async function post(route, file, fields) {
  if (file.size > data.most_bytes) {
    throw new Error(`${file.name} is over ${data.most_bytes / 1e6} MB. Scale it down.`);
  }
  const content = await file.arrayBuffer().catch(() => {
    throw new Error(`${file.name} cannot be read. If it was moved, renamed or changed, add it again.`);
  });
  const body = new FormData();
  body.append("image", new Blob([content]), file.name);
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  const response = await fetch(route, { method: "POST", body }).catch(() => {
    throw new Error(NO_SERVER);
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({ error: response.statusText }));
  throw new Error(refusal.error);
}

// One request at a time, so that a removed photo's are never sent, and the user's own go first.

let [asked, backlog, working] = [[], [], false];

async function workOff() {
  if (working) return sayStatus();
  working = true;
  while (asked.length || backlog.length) {
    if (await checkServer()) await (asked.shift() ?? backlog.shift())?.work();
    else await pause(300);
  }
  working = false;
  sayStatus();
}

// The photos.

const photos = new Map(); // by their names in the caption file
let unsaved = false;

class Photo {
  replies = []; // each run's
  applied = ""; // the field's text that the panes answer
  proposed = ""; // the model's own caption

  /** `renamed` says that no file on the user's disk has this `name` yet. */
  constructor(file, name, renamed) {
    Object.assign(this, { file, name });
    this.field = element("input", {
      type: "text", dir: "auto", ariaLabel: "The caption", placeholder: "Write a caption, or start one",
      oninput: changed,
    });
    const copy = button("Copy", async () => {
      this.field.select();
      document.execCommand("copy"); // navigator.clipboard is absent from another machine's http://
      copy.textContent = "Copied";
      await pause(1000);
      copy.textContent = "Copy";
    });
    const form = element("form", { className: "controls" }, this.field,
      element("button", { title: "Keep these very words, and show their maps" }, "Keep"),
      button("Finish it", () => this.ask(() => this.caption({ prefix: this.text })),
        { title: "Let the model go on from these words" }),
      copy);
    form.onsubmit = (event) => {
      event.preventDefault();
      this.ask(() => this.keep());
    };
    const saveAs = renamed && button("Save the photo under this name", () => download(this.file, name));
    this.panes = element("div", { className: "panes" });
    this.message = element("p", { className: "message", role: "status" });
    this.card = element("article", { className: "card" },
      element("h3", {}, element("bdi", {}, name), saveAs,
        button("×", () => this.remove(), { className: "remove", ariaLabel: "Remove this photo" })),
      this.panes, form, this.message);
  }

  get text() {
    return this.field.value.trim();
  }

  /** Queue some work. If it fails, the card stays as it was, and says why. */
  ask(task, queue = asked) {
    const say = (kind, ...parts) => {
      this.message.className = `message ${kind}`;
      this.message.replaceChildren(...parts);
    };
    const failed = ({ message }) => {
      const again = message === NO_SERVER ? [" ", button("Try again", () => this.ask(task))] : [];
      say("notice", message, ...again);
    };
    say("busy quiet", "Working…");
    queue.push({ photo: this, work: () => task().then(() => say(""), failed) });
    workOff();
  }

  /** The field's words as they are, or the model's own if it is empty. */
  keep() {
    return this.caption(this.text ? { given: this.text } : {});
  }

  async reply(run, fields) {
    const wanted = "given" in fields ? fields : { ...fields, alternatives: server.alternatives };
    return (await post("api/caption", this.file, { run, view: 1, ...wanted })).json();
  }

  async caption(fields) {
    const [before, replies] = [this.text, []];
    for (const run of server.runs.keys()) replies.push(await this.reply(run, fields));
    this.applied = fields.given ?? replies[0].caption;
    if (!fields.given && !fields.prefix) this.proposed = this.applied;
    if (this.text === before) this.field.value = this.applied; // unless the user has typed on
    this.show(replies);
  }

  /** An alternative of one run becomes the caption, and the other runs' panes stay. */
  async choose(run, given) {
    this.field.value = given;
    const { alternatives, view } = this.replies[run];
    if (server.runs[run] !== view.run) return this.keep();
    const reply = { ...(await this.reply(run, { given })), alternatives };
    this.applied = given;
    this.show(this.replies.with(run, reply));
  }

  async save(run, format) {
    const given = this.text || this.applied;
    await this.caption({ given }); // so that the page shows the maps that the picture will have
    if (!this.replies[run]) run = 0; // the server has restarted with fewer runs
    const { view } = this.replies[run];
    const kind = mapKind(view.caption);
    const picture = await (await post("api/picture", this.file, { run, given, maps: kind, format })).blob();
    const stem = this.name.split("/").pop().replace(/\.[^.]*$/, "");
    const model = view.run.replace(/[^\p{L}\p{M}\p{N}_.-]+/gu, "-").replace(/^[-.]+|-$/g, "").slice(-80);
    download(picture, `${stem}.${model}.${kind}.${format}`);
  }

  show(replies) {
    this.replies = replies;
    this.panes.replaceChildren(...replies.map((reply, run) => this.pane(reply, run)));
    changed();
  }

  pane({ caption, score, view, alternatives = [], unknown = [] }, run) {
    const others = alternatives.map((other) => element("li", {},
      button(other.caption, () => this.ask(() => this.choose(run, other.caption)),
        { dir: "auto", ariaCurrent: other.caption === caption }),
      element("span", { className: "quiet" }, other.score.toFixed(2))));
    const saves = view.caption.maps.attention && PICTURE_FORMATS.map((format) =>
      button(format.toUpperCase(), () => this.ask(() => this.save(run, format))));
    return element("div", { className: "pane" }, element("div", { className: "answer" },
      element("p", { className: "facts" }, element("bdi", { className: "tag" }, view.run)),
      viewer({ name: this.name, ...view }, view.caption),
      element("div", { className: "extras" },
        element("p", { className: "quiet" },
          `Score ${score.toFixed(2)}; nearer 0 is likelier.`,
          !view.caption.finished && " It was cut off at the length limit.",
          unknown.length && ` Unknown to the model: ${unknown.join(", ")}.`,
          others.length && " Alternatives:"),
        element("ol", { className: "alternatives" }, ...others),
        saves && element("p", { className: "saves quiet" }, "Save the picture as", ...saves))));
  }

  remove() {
    [asked, backlog] = [asked, backlog].map((queue) => queue.filter(({ photo }) => photo !== this));
    photos.delete(this.name);
    this.card.remove();
    tally();
    sayStatus();
  }
}

const captioned = () => [...photos.values()].filter((photo) => photo.text);
const corrected = () => captioned().filter((photo) => photo.text !== photo.proposed);

function tally() {
  $("#all").hidden = !photos.size;
  $("#download").disabled = !captioned().length;
  $("#tally").textContent = `${counted(captioned().length, "caption")}, ${corrected().length} corrected`;
}

function changed() {
  unsaved = true;
  tally();
}

$("#download").onclick = () => {
  const rows = captioned().map(({ name, text }) => ({ image: name, caption: text }));
  download(new Blob([JSON.stringify(rows, null, 1)], { type: "application/json" }), "captions.json");
  unsaved = false;
};
$("#clear").onclick = () => {
  if (unsaved && corrected().length && !confirm("Remove the corrections too? They are not downloaded.")) return;
  for (const photo of photos.values()) photo.remove();
};
addEventListener("beforeunload", (event) => {
  if (unsaved && captioned().length) event.preventDefault(); // the browser then asks
});

// Adding photos.

/** The new card, or none if the photo has one. Two photos never share a name in the caption file. */
function addPhoto(file, path, pasted) {
  const known = photos.get(path);
  if (!pasted && known?.file.size === file.size && known.file.lastModified === file.lastModified) {
    known.file = file;
    if (!known.replies.length) known.ask(() => known.keep(), backlog);
    return [];
  }
  let name = path;
  for (let copy = 2; photos.has(name); copy++) name = path.replace(/(\.[^./]*)?$/, `-${copy}$1`);
  const photo = new Photo(file, name, pasted || name !== path);
  photos.set(name, photo);
  photo.ask(() => photo.keep(), backlog);
  return [photo.card];
}

/** `found` are pairs of a file and its path. In a folder, only those named like photos count. */
function addPhotos(found, pasted = false) {
  const visible = found.filter(([, path]) => !/\/(\.|__MACOSX\/)/.test(path));
  const wanted = visible.filter(([, path]) =>
    !path.includes("/") || data.suffixes.some((suffix) => path.toLowerCase().endsWith(suffix)));
  const others = visible.length - wanted.length;
  $("#passed").textContent = others ? `Passed over, as not named like photos: ${counted(others, "file")}.` : "";
  if (!visible.length) $("#passed").textContent = "No photo was found there.";
  wanted.sort(([, a], [, b]) => a.localeCompare(b, undefined, { numeric: true }));
  const cards = wanted.flatMap(([file, path]) => addPhoto(file, path, pasted));
  $("#cards").prepend(...cards);
  cards[0]?.scrollIntoView({ block: "nearest" });
  tally();
}

/** The files in and below a dropped folder, each with its path. */
async function filesIn(entry) {
  if (entry.isFile) {
    const file = await new Promise((found) => entry.file(found, () => found(null)));
    return file ? [[file, entry.fullPath.slice(1)]] : [];
  }
  const [reader, files] = [entry.createReader(), []];
  const next = () => new Promise((found) => reader.readEntries(found, () => found([])));
  for (let entries; (entries = await next()).length; ) { // a hundred at a time
    for (const each of entries) files.push(...(await filesIn(each)));
  }
  return files;
}

$("#files").onchange = $("#folder").onchange = ({ target }) => {
  addPhotos([...target.files].map((file) => [file, file.webkitRelativePath || file.name]));
  target.value = ""; // so that the same file can be picked again
};
$("#drop").onclick = ({ target }) => target.closest("label") || $("#files").click();
document.onpaste = ({ clipboardData: { files } }) => {
  if (files.length) addPhotos([...files].map((file) => [file, file.name]), true);
};
document.ondragover = (event) => {
  event.preventDefault();
  $("#drop").classList.add("over");
};
document.ondragleave = () => $("#drop").classList.remove("over");
document.ondrop = async (event) => {
  event.preventDefault();
  $("#drop").classList.remove("over");
  // The items can be read only now, and not after waiting.
  const dropped = [...event.dataTransfer.items].filter(({ kind }) => kind === "file").map((item) => {
    const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
    return entry?.isDirectory ? filesIn(entry) : [[file, file.name]];
  });
  addPhotos((await Promise.all(dropped)).flat());
};

(async () => {
  for (;;) await pause((await checkServer()) ? 2000 : 500);
})();
