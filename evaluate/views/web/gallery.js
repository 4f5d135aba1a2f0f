// A split's photos, from `gallery.py`: searched, filtered and ordered, and drawn a few at a time.

const AT_A_TIME = 24;
const several = data.runs.length > 1;

const ciders = (photo) => photo.captions.map((caption) => caption.cider);
const mean = (values) => values.reduce((a, b) => a + b) / values.length;
const anyCaption = (test) => (photo) => photo.captions.some(test);
const captionTexts = (photo) => photo.captions.map((caption) => caption.text);

const WITHIN = {
  Everything: (photo) => [photo.name, ...captionTexts(photo), ...photo.references],
  Captions: captionTexts,
  References: (photo) => photo.references,
  Names: (photo) => [photo.name],
};
const NOVEL = "A word the references lack";
const FILTERS = {
  "All photos": () => true,
  ...(several && { "Captions that differ": (photo) => new Set(captionTexts(photo)).size > 1 }),
  Repeats: anyCaption((caption) => caption.repeats),
  Unfinished: anyCaption((caption) => !caption.finished || caption.dangles),
  [NOVEL]: anyCaption((caption) => caption.novel.length),
};
// Each gives a photo a rank, and the lowest comes first.
const ORDERS = new Map([
  ...(several ? [
    ["Largest difference", (photo) => Math.min(...ciders(photo)) - Math.max(...ciders(photo))],
    ...data.runs.map((name, run) =>
      [`Where ${name} leads`, (photo) => mean(ciders(photo)) - ciders(photo)[run]]),
  ] : []),
  ["Best CIDEr", (photo) => -mean(ciders(photo))],
  ["Worst CIDEr", (photo) => mean(ciders(photo))],
  ["As in the split", (photo) => photo.place],
  ["Random", (photo) => scrambled(photo.place + shuffle)],
]);
let shuffle = 0; // the seed of the random order

/** MurmurHash3's last step: numbers in a row come out in no order. */
function scrambled(number) {
  for (const factor of [0x85ebca6b, 0xc2b2ae35]) number = Math.imul(number ^ (number >>> 15), factor);
  return number ^ (number >>> 16);
}

const folded = (text) => text.normalize("NFKC").toLowerCase();

/** A test that every term is there. In a cased script it starts a word, and in quotes ends one. */
function searchFor(query, textsOf) {
  const terms = [...folded(query).matchAll(/["“”]([^"“”]+)["“”]?|[^\s"“”]+/g)].map(([word, phrase]) => {
    const term = phrase ?? word;
    const start = /^\p{Cased}/u.test(term) ? "(?<!\\p{Cased})" : "";
    const end = phrase && /[\p{Cased}\d]\p{M}*$/u.test(term) ? "(?![\\p{Cased}\\p{M}\\d])" : "";
    const pattern = new RegExp(start + term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&") + end, "u");
    const inName = (text, photo) => !phrase && text === photo.name && folded(text).includes(term);
    return (text, photo) => pattern.test(folded(text)) || inName(text, photo);
  });
  return (photo) => terms.every((found) => textsOf(photo).some((text) => found(text, photo)));
}

function pane(photo, caption, run) {
  const faults = [
    caption.repeats && "repeats itself",
    !caption.finished && "cut off",
    caption.finished && caption.dangles && "ends mid-phrase",
  ].filter(Boolean);
  const leads = several && caption.cider > mean(ciders(photo)) && caption.cider === Math.max(...ciders(photo));
  const facts = element("p", { className: "facts" },
    several && element("b", {}, element("bdi", {}, data.runs[run])),
    element("span", { className: leads ? "tag leads" : "tag" }, `CIDEr ${caption.cider.toFixed(0)}`),
    ...faults.map((fault) => element("span", { className: "tag fault" }, fault)));
  return element("div", { className: "pane" }, facts, viewer(photo, caption));
}

/** A link to another view of this page, which opens without loading it again. */
function link(query, title, ...children) {
  const made = element("a", { href: `?${new URLSearchParams(query)}#photos`, title }, ...children);
  made.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    history.pushState(null, "", made.href);
    followAddress();
    $("#count").scrollIntoView({ block: "nearest" });
  };
  return made;
}

function card(photo) {
  return element("article", { className: "card" },
    element("h3", {}, link({ photo: photo.name }, "A link to this photo", element("bdi", {}, photo.name))),
    element("div", { className: "panes" }, ...photo.captions.map((each, run) => pane(photo, each, run))),
    element("ul", { className: "references quiet", ariaLabel: "References" },
      ...photo.references.map((text) => element("li", { dir: "auto" }, text))));
}

let found = [];

function showMore() {
  const shown = $("#cards").children.length;
  $("#cards").append(...found.slice(shown, shown + AT_A_TIME).map(card));
  $("#more").hidden = shown + AT_A_TIME >= found.length;
}

function refresh(name = null) {
  const rank = ORDERS.get($("#order").value);
  found = data.photos
    .filter((photo) => name === null || photo.name === name)
    .filter(FILTERS[$("#filter").value])
    .filter(searchFor($("#search").value, WITHIN[$("#within").value]))
    .map((photo) => [rank(photo), photo])
    .sort(([a], [b]) => a - b)
    .map(([, photo]) => photo);
  const [some, all] = [found, data.photos].map((photos) => photos.length.toLocaleString("en"));
  $("#count").replaceChildren(`${some} of ${all} photos`);
  if (name !== null) $("#count").append(". ", link({}, "", "Show all"));
  $("#cards").classList.toggle("mark-novel", $("#filter").value === NOVEL);
  $("#cards").classList.toggle("alone", name !== null);
  $("#cards").replaceChildren();
  showMore();
}

// The address holds the view, so that Back, a reload and a link all bring the same one.
const choices = { within: Object.keys(WITHIN), filter: Object.keys(FILTERS), order: [...ORDERS.keys()] };
let followed = null;

function followAddress() {
  if (followed === location.search) return; // only the section has changed
  const query = new URLSearchParams((followed = location.search));
  for (const [id, names] of Object.entries(choices)) {
    $(`#${id}`).value = names.includes(query.get(id)) ? query.get(id) : names[0];
  }
  $("#search").value = query.get("search") ?? "";
  shuffle = Number(query.get("shuffle")) || 0;
  refresh(query.get("photo"));
}

function followControls({ target }) {
  if (target.id === "order") shuffle = target.value === "Random" ? Math.ceil(Math.random() * 1e6) : 0;
  refresh();
  const query = new URLSearchParams();
  for (const [id, [usual]] of Object.entries({ search: [""], ...choices })) {
    if ($(`#${id}`).value !== usual) query.set(id, $(`#${id}`).value);
  }
  if (shuffle) query.set("shuffle", shuffle);
  history.replaceState(null, "", `?${query}#photos`);
  followed = location.search;
}

for (const [id, names] of Object.entries(choices)) {
  $(`#${id}`).append(...names.map((name) => new Option(name, name)));
  $(`#${id}`).onchange = followControls;
}
$("#search").oninput = followControls;
onpopstate = followAddress;
$("#more").onclick = showMore;
$("#cards").style.setProperty("--panes", data.runs.length);
// Every photo stands on a stage of one shape: the usual photo's, within reason.
const shapes = data.photos.map(({ size: [width, height] }) => width / height).sort((a, b) => a - b);
$("#cards").style.setProperty("--stage", Math.min(1.5, Math.max(1, shapes[shapes.length >> 1])));
new IntersectionObserver(([end]) => end.isIntersecting && showMore(), { rootMargin: "600px" })
  .observe($("#more"));
followAddress();
