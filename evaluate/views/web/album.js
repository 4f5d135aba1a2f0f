// The cards on the page of `sat-serve`: one for each image, saved in the browser between visits.

// Each card has a key of its own, so that two tabs do not overwrite each other's work.
const CARD_KEY = "sat-serve card ";
const REMOVED_KEY = "sat-serve removed";

const byPath = (a, b) => a.localeCompare(b, undefined, { numeric: true });
const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);
/** Returns whether two paths can name one file, as "a.jpg" and "trip/a.jpg" can. */
const pathsOverlap = (a, b) => `/${a}`.endsWith(`/${b}`) || `/${b}`.endsWith(`/${a}`);
/** Returns whether just one of these files or rows can be the card's image. */
const hasOneMatch = (card, paths) => paths.filter((path) => pathsOverlap(card.name, path)).length === 1;

class Album {
  cards = new Map(); // by the image's path in the caption file
  removals = []; // for Undo: the states of the cards that each removal took
  conflicts = new Map(); // by hash: files that have the path of a card with another image
  storageFailed = false;

  /** Restores the work of earlier visits, and follows the changes that other tabs make. */
  constructor() {
    const restore = (state) => (this.cards.get(state.image) ?? this.create(state.image)).restore(state);
    this.useStorage(() => {
      const keys = Object.keys(localStorage).filter((key) => key.startsWith(CARD_KEY));
      for (const key of keys.sort(byPath)) restore(JSON.parse(localStorage.getItem(key)));
      this.removals = JSON.parse(sessionStorage.getItem(REMOVED_KEY)) ?? [];
    });
    addEventListener("storage", ({ key, newValue }) => {
      if (key?.startsWith(CARD_KEY) && newValue) restore(JSON.parse(newValue));
      this.render();
    });
    this.render();
  }

  get all() {
    return [...this.cards.values()];
  }

  /** Runs `action`. If the browser's storage is full or blocked, the page warns the user. */
  useStorage(action) {
    try {
      action();
    } catch {
      this.storageFailed = true;
    }
  }

  /** Stores a card if the user has worked on it. The images themselves are never stored. */
  save(card) {
    if (this.cards.get(card.name) !== card) return; // it was removed while its request was under way
    this.useStorage(() => {
      if (card.edited) localStorage.setItem(CARD_KEY + card.name, JSON.stringify(card.state));
      else localStorage.removeItem(CARD_KEY + card.name);
    });
    this.render();
  }

  /** Updates the toolbar and the notices, once for all the changes that one event makes. */
  render() {
    if (this.renderQueued) return;
    this.renderQueued = true;
    queueMicrotask(() => {
      this.renderQueued = false;
      const { total, captioned, checked } = this.counts();
      const removed = this.removals.at(-1) ?? [];
      const paths = [...this.conflicts.values()].map(({ path }) => path);
      $("#toolbar").hidden = !total;
      $("#download").disabled = !captioned;
      $("#tally").textContent = `${captioned} of ${plural(total, "image")} captioned, ${checked} checked`;
      $("#unsaved").hidden = !this.storageFailed;
      $("#removed").hidden = !removed.length;
      $("#removed bdi").textContent = removed.length === 1 ? removed[0].image : plural(removed.length, "image");
      $("#conflicts").hidden = !paths.length;
      $("#conflicts bdi").textContent = paths.slice(0, 3).join(", ") + (paths[3] ? ` and ${paths.length - 3} more` : "");
    });
  }

  counts() {
    const count = (test) => this.all.filter(test).length;
    return { total: this.cards.size, captioned: count((card) => card.text), checked: count((card) => card.checked) };
  }

  /** Adds an empty card before the element `next`, or at the end. */
  create(name, next = null) {
    const card = new Card(name, this);
    this.cards.set(name, card);
    $("#cards").insertBefore(card.element, next);
    return card;
  }

  forget(card) {
    this.cards.delete(card.name);
    this.useStorage(() => localStorage.removeItem(CARD_KEY + card.name));
  }

  /** Gives a card this path if it names more of the image's folders than the card's own path does. */
  lengthenName(card, path) {
    if (path.length <= card.name.length || this.cards.has(path)) return;
    this.forget(card);
    this.cards.set((card.name = path), card);
  }

  /** Returns a function that finds the present cards whose path overlaps a given path, the equal one first. */
  finder() {
    const groups = Map.groupBy(this.all, (card) => baseName(card.name));
    return (path) => (groups.get(baseName(path)) ?? [])
      .filter((card) => pathsOverlap(card.name, path))
      .sort((a, b) => (b.name === path) - (a.name === path));
  }

  /**
   * Adds images, each as {file, path, hash, pasted}.
   *
   * A browser gives only a file's name, or its path from the dropped folder. So an image is known
   * by its content. Where other content comes under a card's path, the user is asked what it is.
   */
  addImages(images) {
    const [find, next, taken] = [this.finder(), $("#cards").firstChild, new Set()];
    const attach = (card, image) => {
      this.lengthenName(card, image.path);
      card.attach(image);
      return taken.add(card);
    };
    for (const { hash } of images) this.conflicts.delete(hash);
    // Known images go first. They may lengthen their cards' paths, which settles conflicts.
    const others = [...this.conflicts.values(), ...images].filter((image) => {
      const card = find(image.path).find((each) => each.hash === image.hash && !taken.has(each));
      return !(card && attach(card, image));
    });
    const paths = others.map(({ path }) => path);
    this.conflicts.clear();
    for (const image of others) {
      const samePath = this.cards.get(image.path);
      if (samePath?.hash === image.hash) continue; // one file was given twice
      // A card that was just matched is another image than a file in a dropped folder.
      // A card from a caption file has no hash, so its path alone must single out the file.
      const mayBe = (card) => (card.hash ? !(taken.has(card) && image.path.includes("/")) : hasOneMatch(card, paths));
      const rivals = samePath ? [samePath] : find(image.path).filter(mayBe);
      if (image.pasted && rivals.length) image.path = image.path.replace(/(\.[^.]*)?$/, `-${image.hash.slice(0, 8)}$1`);
      if (image.pasted || !rivals.length) attach(this.cards.get(image.path) ?? this.create(image.path, next), image);
      else if (rivals.length === 1 && !rivals[0].hash) attach(rivals[0], image);
      else this.conflicts.set(image.hash, { ...image, rivals });
    }
    [...taken][0]?.element.scrollIntoView({ block: "nearest" });
    this.render();
  }

  /** Takes the conflicting files as edited versions of their cards' images. */
  replaceImages() {
    for (const [hash, { rivals, ...image }] of this.conflicts) {
      const [card, another] = rivals.filter((each) => this.cards.get(each.name) === each);
      if (!card || another) continue; // only its folder can tell which image it is
      card.typed ||= card.checked; // so that the model does not replace the caption
      this.lengthenName(card, image.path);
      card.attach(image);
      this.conflicts.delete(hash);
    }
    this.render();
  }

  /** Merges the rows of a caption file into the cards, and returns how many differ from the user's captions. */
  addRows(rows) {
    const [find, names] = [this.finder(), [...new Set(rows.map((row) => row.image))]];
    let differing = 0;
    for (const row of rows) {
      const [match, another] = find(row.image);
      const card = this.cards.get(row.image)
        ?? (match && !another && hasOneMatch(match, names) ? match : this.create(row.image));
      this.lengthenName(card, row.image);
      card.merge(row);
      if (row.checked && card.text !== row.caption) differing++;
    }
    return differing;
  }

  remove(cards) {
    // JSON leaves out these two properties, so Undo has them only until a reload.
    this.removals.push(cards.map((card) => Object.defineProperties(card.state, {
      card: { value: card },
      next: { value: card.element.nextSibling },
    })));
    for (const card of cards) {
      cancelTasks(card);
      this.forget(card);
      card.element.remove();
    }
    this.saveRemovals();
    // The Undo bar floats over the cards for a while, and then stays below them.
    $("#removed").classList.add("recent");
    clearTimeout(this.undoTimer);
    this.undoTimer = setTimeout(() => $("#removed").classList.remove("recent"), 20_000);
    if (this.conflicts.size) this.addImages([]);
  }

  undoRemoval() {
    for (const state of this.removals.pop().reverse()) {
      const present = this.cards.get(state.image);
      if (present?.hash === state.hash) present.merge(state);
      else if (present) present.merge({ caption: "", checked: false, earlier: [state, ...state.earlier] });
      else {
        const card = state.card ?? new Card(state.image, this);
        this.cards.set(card.name, card);
        $("#cards").insertBefore(card.element, state.next?.isConnected ? state.next : null);
        card.restore(state);
        this.save(card);
        if (card.text !== card.shownText || !card.replies.length) card.update(true);
      }
    }
    this.saveRemovals();
  }

  /** Stores the removed cards for as long as the tab is open. */
  saveRemovals() {
    this.useStorage(() => sessionStorage.setItem(REMOVED_KEY, JSON.stringify(this.removals)));
    this.render();
  }
}
