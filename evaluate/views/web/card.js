// One image on the page of `sat-serve`: a pane for each run, and the caption that the user edits.

const PICTURE_FORMATS = ["png", "pdf", "svg"];

const button = (label, onclick, more) => element("button", { type: "button", onclick, ...more }, label);

function download(blob, name) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

class Card {
  file = null; // null after a reload, until the user adds the image again
  hash = null; // of the file's content; null for a row that came from a caption file
  typed = false; // whether the caption holds text that the user wrote
  earlier = []; // the user's captions that were replaced, as {caption, checked}, for Undo
  replies = []; // the server's latest answer for each run
  shownText = ""; // the caption that those answers are about

  /** `album` is told of every change, and removes the card when asked. */
  constructor(name, album) {
    Object.assign(this, { name, album });
    this.field = element("textarea", {
      rows: 1, dir: "auto", ariaLabel: "Caption", placeholder: "Write a caption, or its first words",
      oninput: () => {
        this.typed = this.checkbox.checked = this.text !== "";
        this.changed();
      },
      onkeydown: (event) => {
        if (event.key !== "Enter" || event.isComposing) return;
        event.preventDefault();
        this.keep();
      },
    });
    this.checkbox = element("input", { type: "checkbox", onchange: () => this.changed() });
    const copy = button("Copy", async () => {
      this.field.select();
      document.execCommand("copy"); // navigator.clipboard needs localhost or https
      copy.textContent = "Copied";
      await pause(1000);
      copy.textContent = "Copy";
    });
    const remove = button("×", ({ detail: clicks }) => {
      if (clicks < 2) album.remove([this]); // the second click of a double click lands on the next card
    }, { className: "remove", ariaLabel: "Remove this image" });
    this.title = element("bdi", {}, name);
    this.saveImage = button("Save the image under this name", () => download(this.file, this.name), { hidden: true });
    this.panes = element("div", { className: "panes" },
      element("p", { className: "muted" }, "Add this image or its folder to see it."));
    this.undoList = element("ul", { className: "earlier plain muted" });
    this.message = element("p", { className: "message", role: "status" });
    this.element = element("article", { className: "card" },
      element("h3", {}, this.title, this.saveImage, remove),
      this.panes,
      element("div", { className: "editor" },
        element("div", { className: "field" }, this.field),
        button("Keep", () => this.keep(), { title: "Mark this caption as checked, and show its maps" }),
        button("Finish it", () => this.finish(), { title: "Let the model continue from these words" }),
        copy,
        element("label", { title: "sat-extract uses only the checked captions" }, this.checkbox, " Checked")),
      this.undoList, this.message);
  }

  get text() {
    return this.field.value.replace(/\s*\n\s*/g, " ").trim();
  }

  get checked() {
    return this.checkbox.checked;
  }

  /** Returns the card's row of the caption file. */
  get row() {
    return { image: this.name, caption: this.text, checked: this.checked };
  }

  /** Returns all that a reload must restore. */
  get state() {
    return { ...this.row, typed: this.typed, earlier: this.earlier, hash: this.hash };
  }

  /** Returns whether the user has put any work into this card. */
  get edited() {
    return this.checked || this.typed || this.earlier.length > 0;
  }

  restore({ caption, checked, typed, earlier, hash }) {
    Object.assign(this, { typed, earlier, hash });
    this.field.value = caption;
    this.checkbox.checked = checked;
    this.render();
  }

  render() {
    this.title.textContent = this.name;
    this.field.parentElement.dataset.text = this.field.value; // the style sheet sizes the field by this copy
    this.checkbox.disabled = !this.text;
    this.element.classList.toggle("checked", this.checked);
    this.undoList.replaceChildren(...this.earlier.map((version) => element("li", {},
      button("Undo", () => {
        this.setCaption({ ...version, typed: true });
        this.update();
      }),
      " back to “", element("bdi", {}, version.caption), "”")));
  }

  changed() {
    this.render();
    this.album.save(this);
  }

  /** Adds a caption to those that Undo offers. */
  remember({ caption, checked }) {
    if (caption) this.earlier = [{ caption, checked }, ...this.earlier.filter((each) => each.caption !== caption)];
  }

  /** Replaces the caption. Only this method does, so that typed text always goes to Undo. */
  setCaption({ caption, checked, typed }) {
    if (this.typed) this.remember(this.row);
    this.earlier = this.earlier.filter((each) => each.caption !== caption);
    this.typed = typed || (this.typed && caption === this.text);
    this.field.value = caption;
    this.checkbox.checked = checked;
    this.changed();
  }

  /** Takes in a row from a caption file or a removed card. The user's present work stays in the field. */
  merge({ caption, checked, typed = checked, earlier = [] }) {
    earlier.forEach((version) => this.remember(version));
    const same = caption === this.text;
    if (same || !(this.checked || this.typed)) {
      if (checked || typed || !this.text) this.setCaption({ caption, checked: checked || this.checked, typed });
    } else if (checked || typed) {
      this.remember({ caption, checked });
    }
    this.changed();
    if (!same) this.update(true);
  }

  /** Gives the card its image. A pasted image has no file on disk, so the card offers to save it. */
  attach({ file, hash, pasted }) {
    const isNew = hash !== this.hash || !this.replies.length;
    if (this.hash && hash !== this.hash) this.checkbox.checked = false; // it was checked for other pixels
    if (!this.file) this.panes.replaceChildren();
    this.saveImage.hidden = !pasted;
    Object.assign(this, { file, hash });
    this.changed();
    if (isNew) this.update(true);
  }

  /** Queues a task that needs the server. If it fails, the card shows why and otherwise stays as it is. */
  request(task, inBackground = false) {
    const show = (kind, ...parts) => {
      this.message.className = `message ${kind}`;
      this.message.replaceChildren(...parts);
    };
    const showError = ({ message }) => {
      const retry = message === NO_SERVER ? [" ", button("Try again", () => this.request(task))] : [];
      show("notice", message, ...retry);
    };
    if (!this.file) return;
    show("busy muted", "Working…");
    enqueue(this, () => task().then(() => show(""), showError), inBackground);
  }

  keep() {
    this.checkbox.checked = this.text !== "";
    this.changed();
    this.update();
  }

  update(inBackground = false) {
    this.request(() => this.fetchPanes(), inBackground);
  }

  /** Shows the maps of the user's caption. If the user has none, the model writes one. */
  fetchPanes() {
    return this.checked || this.typed ? this.showGiven(this.text) : this.search("");
  }

  finish() {
    const prefix = this.text;
    this.request(() => this.search(prefix, prefix));
  }

  async ask(run, fields) {
    return (await post("api/caption", this.file, { run, view: 1, ...fields })).json();
  }

  /** Asks each run for a caption that starts with `prefix`. The first run's may replace the text `replaces`. */
  async search(prefix, replaces = null) {
    const replies = [];
    for (const run of server.runs.keys()) {
      replies.push(await this.ask(run, { prefix, alternatives: server.alternatives }));
    }
    const { caption } = replies[0];
    // The user may have typed or checked a caption while the request was under way.
    if (this.text === replaces || !(this.checked || this.typed)) {
      this.setCaption({ caption, checked: this.checked && caption === this.text, typed: prefix !== "" });
    }
    this.show(replies, caption);
  }

  /** Shows the maps of this text, in the panes of these runs. The alternatives stay. */
  async showGiven(given, runs = server.runs.keys()) {
    const replies = this.replies.slice(0, server.runs.length);
    for (const run of runs) {
      const alternatives = replies[run]?.view.run === server.runs[run] ? replies[run].alternatives : [];
      replies[run] = { ...(await this.ask(run, { given })), alternatives };
    }
    this.show(replies, given);
  }

  /** Makes one run's alternative the caption. The other runs' panes stay as they are. */
  choose(run, caption) {
    this.setCaption({ caption, checked: true, typed: false });
    const runName = this.replies[run].view.run;
    this.request(() => (server.runs[run] === runName ? this.showGiven(caption, [run]) : this.showGiven(caption)));
  }

  async savePicture(run, format) {
    const given = this.text || this.shownText;
    await this.showGiven(given); // so that the page shows the maps that the picture will have
    if (!this.replies[run]) run = 0; // the server has restarted with fewer runs
    const { view } = this.replies[run];
    const kind = mapKind(view.caption);
    const picture = await (await post("api/picture", this.file, { run, given, maps: kind, format })).blob();
    const stem = this.name.split("/").pop().replace(/\.[^.]*$/, "");
    const model = view.run.replace(/[^\p{L}\p{M}\p{N}_.-]+/gu, "-").replace(/^[-.]+|-$/g, "").slice(-80);
    download(picture, `${stem}.${model}.${kind}.${format}`);
  }

  show(replies, shownText) {
    Object.assign(this, { replies, shownText });
    this.panes.replaceChildren(...replies.map((reply, run) => this.pane(reply, run)));
  }

  pane({ caption, score, view, alternatives = [], unknown = [] }, run) {
    const choices = alternatives.map((each) => element("li", {},
      button(each.caption, () => this.choose(run, each.caption), { dir: "auto", ariaCurrent: each.caption === caption }),
      element("span", { className: "muted" }, each.score.toFixed(2))));
    const formats = view.caption.maps.attention && PICTURE_FORMATS.map((format) =>
      button(format.toUpperCase(), () => this.request(() => this.savePicture(run, format))));
    return element("div", { className: "pane" }, element("div", { className: "answer" },
      element("p", { className: "tags" }, element("bdi", { className: "tag" }, view.run)),
      viewer([{ name: this.name, picture: view.picture, size: view.size }], view.caption),
      element("div", { className: "extras" },
        element("p", { className: "muted" },
          `Score ${score.toFixed(2)}; closer to 0 is more likely.`,
          !view.caption.finished && " The caption was cut off at the length limit.",
          unknown.length && ` Not in the model's vocabulary: ${unknown.join(", ")}.`,
          choices.length && " Alternatives:"),
        element("ol", { className: "alternatives plain" }, ...choices),
        formats && element("p", { className: "formats muted" }, "Save the picture as", ...formats))));
  }
}
