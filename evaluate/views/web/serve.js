// The page of `sat-serve`: photos go to `server.py`, and each gets a pane for every run.

const PICTURE_FORMATS = ["png", "pdf", "svg"];
let [loaded, working] = [false, 0];

function sayStatus(change = 0) {
  working += change;
  const idle = "Ready. No photo is kept.";
  $("#status").textContent = !loaded ? "Loading the model…" : working ? "Working…" : idle;
  $("#status").classList.toggle("busy", !loaded || working > 0);
}

/** The server's answer, or an error whose message is for the user. */
async function request(route, options) {
  const response = await fetch(route, options).catch(() => {
    throw new Error("sat-serve does not answer. Is it still running?");
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({ error: response.statusText }));
  throw new Error(refusal.error);
}

const ready = (async () => {
  sayStatus();
  while (!(await (await request("api/status")).json()).ready) {
    await new Promise((resume) => setTimeout(resume, 300));
  }
  loaded = true;
  sayStatus();
})().catch((error) => ($("#status").textContent = error.message));

async function post(route, file, fields) {
  if (file.size > data.most_bytes) {
    throw new Error(`${file.name} is over ${data.most_bytes / 1e6} MB. Scale it down.`);
  }
  const body = new FormData();
  body.append("image", file);
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  await ready;
  return request(route, { method: "POST", body });
}

const button = (label, onclick) => element("button", { type: "button", onclick }, label);

/** One run's answer for a photo. `ask` replaces it, and a refusal leaves it as it was. */
function runPane(file, run) {
  const answer = element("div", { className: "answer" });
  const message = element("p", { className: "message", role: "status" });
  const title = data.runs.length > 1 && element("p", { className: "facts" }, element("b", {}, element("bdi", {}, data.runs[run])));
  const pane = element("div", { className: "pane" }, title, answer, message);
  let latest = null;

  /** Say that work is going on. What it returns is done, unless newer work has begun. */
  async function attempt(work) {
    const mine = (latest = {});
    Object.assign(message, { className: "message busy", textContent: "Working…" });
    sayStatus(+1);
    const finish = await work().catch((error) => () =>
      Object.assign(message, { className: "message notice", textContent: error.message }));
    sayStatus(-1);
    if (mine !== latest) return;
    Object.assign(message, { className: "message", textContent: "" });
    finish();
  }

  const save = (given, format) => attempt(async () => {
    const picture = await (await post("api/picture", file, { run, given, format })).blob();
    const download = `${file.name.replace(/\.[^.]*$/, "")}.attention.${format}`;
    const href = URL.createObjectURL(picture);
    element("a", { href, download }).click();
    return () => setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });

  const ask = (fields, known) => attempt(async () => {
    const wanted = "given" in fields ? fields : { ...fields, alternatives: data.alternatives };
    const reply = await (await post("api/caption", file, { run, view: 1, ...wanted })).json();
    return () => show(reply, known ?? reply.alternatives ?? []);
  });

  function show({ caption, score, view }, alternatives) {
    const others = alternatives.map((other) => element("li", {},
      Object.assign(button(other.caption, () => ask({ given: other.caption }, alternatives)),
        { dir: "auto", ariaCurrent: other.caption === caption }),
      element("span", { className: "quiet" }, other.score.toFixed(2))));
    const saves = view.caption.attention && PICTURE_FORMATS.map((format) =>
      button(format.toUpperCase(), () => save(caption, format)));
    answer.replaceChildren(
      viewer({ name: file.name, ...view }, view.caption),
      element("div", { className: "extras" },
        element("p", { className: "quiet" },
          `Score ${score.toFixed(2)}; nearer 0 is likelier.`,
          !view.caption.finished && " It was cut off at the length limit.",
          others.length && " Alternatives:"),
        element("ol", { className: "alternatives" }, ...others),
        saves && element("p", { className: "saves quiet" }, "Save the picture as", ...saves)));
  }
  return { pane, ask };
}

function addPhoto(file) {
  const panes = data.runs.map((_, run) => runPane(file, run));
  const askAll = (fields) => panes.forEach(({ ask }) => ask(fields));
  const typed = element("input", {
    type: "text", dir: "auto", ariaLabel: "Your own words", placeholder: "Start a caption, or write a whole one",
  });
  const form = element("form", { className: "controls" }, typed,
    element("button", {}, "Finish it"),
    button("Look for my words", () => (typed.value.trim() ? askAll({ given: typed.value }) : typed.focus())));
  form.onsubmit = (event) => {
    event.preventDefault();
    askAll({ prefix: typed.value });
  };
  const remove = Object.assign(button("×", () => card.remove()), { ariaLabel: "Remove this photo" });
  const card = element("article", { className: "card" },
    element("h3", {}, element("bdi", {}, file.name), remove),
    element("div", { className: "panes" }, ...panes.map(({ pane }) => pane)), form);
  askAll({});
  return card;
}

function addPhotos(files) {
  const cards = [...files].map(addPhoto);
  $("#cards").prepend(...cards);
  cards[0]?.scrollIntoView({ block: "nearest" });
}

$("#files").onchange = ({ target }) => {
  addPhotos(target.files);
  target.value = ""; // so that the same file can be picked again
};
document.onpaste = (event) => addPhotos(event.clipboardData.files);
document.ondragover = (event) => {
  event.preventDefault();
  $("#drop").classList.add("over");
};
document.ondragleave = () => $("#drop").classList.remove("over");
document.ondrop = (event) => {
  event.preventDefault();
  $("#drop").classList.remove("over");
  addPhotos(event.dataTransfer.files);
};
