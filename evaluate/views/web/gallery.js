// The examples that `gallery.py` prepares: searched, filtered, sorted, and drawn a batch at a time.

const BATCH = 24;
const isComparison = data.models.length > 1;

const ciders = (example) => example.captions.map((caption) => caption.cider);
const mean = (values) => values.reduce((a, b) => a + b) / values.length;
const anyCaption = (test) => (example) => example.captions.some(test);
const captionTexts = (example) => example.captions.map((caption) => caption.text);
/** Returns how far a model's CIDEr is above that of the best other model. */
const lead = (example, model) => ciders(example)[model] - Math.max(...ciders(example).toSpliced(model, 1));

const SEARCHED_TEXTS = {
  Everything: (example) => [example.name, ...captionTexts(example), ...example.references],
  Captions: captionTexts,
  References: (example) => example.references,
  Names: (example) => [example.name],
};
const NOVEL = "Has a word that no reference has";
const FILTERS = {
  "All images": () => true,
  ...(isComparison && { "Captions that differ": (example) => new Set(captionTexts(example)).size > 1 }),
  Repeats: anyCaption((caption) => caption.repeats),
  "Ends mid-phrase": anyCaption((caption) => caption.dangles),
  "Cut off": anyCaption((caption) => caption.finished === false),
  [NOVEL]: anyCaption((caption) => caption.novel?.length),
};
// The lowest `key` comes first. An order with a `leader` lists only the examples on which that model wins.
const ORDERS = new Map([
  ...(isComparison ? [
    ["Largest difference", { key: (example) => Math.min(...ciders(example)) - Math.max(...ciders(example)) }],
    ...data.models.map((name, leader) => [`Where ${name} leads`, { key: (example) => -lead(example, leader), leader }]),
  ] : []),
  ["Best CIDEr", { key: (example) => -mean(ciders(example)) }],
  ["Worst CIDEr", { key: (example) => mean(ciders(example)) }],
  ["As in the split", { key: (example) => example.index }],
  ["Random", { key: (example) => scramble(example.index + Number(view.get("shuffle"))) }],
]);
const MENUS = {
  within: Object.keys(SEARCHED_TEXTS),
  filter: Object.keys(FILTERS),
  order: [...ORDERS.keys()],
  maps: ["evidence", "attention"],
};

// The address holds the whole view, so that Back, a reload and a shared link all show the same thing.
// Besides the menus and `search`, it has `shuffle` (the random order's seed), `photo` (the name of the
// one example to show) and a `word` for each pinned word, as EXAMPLE.MODEL.WORD indices.
let view = null;
let listed = []; // the examples that the view selects, in its order

/** Hashes an integer, so that consecutive numbers come out in random order. */
function scramble(number) {
  for (const factor of [0x85ebca6b, 0xc2b2ae35]) number = Math.imul(number ^ (number >>> 15), factor);
  return number ^ (number >>> 16);
}

const foldCase = (text) => text.normalize("NFKC").toLowerCase();

/**
 * Returns a function that tests whether an example has every term of the query.
 * In scripts with upper and lower case, a term must start a word, and a quoted term must also end one.
 */
function searchFor(query, textsOf) {
  const terms = [...foldCase(query).matchAll(/["“”]([^"“”]+)["“”]?|[^\s"“”]+/g)].map(([word, phrase]) => {
    const term = phrase ?? word;
    const start = /^\p{Cased}/u.test(term) ? "(?<!\\p{Cased})" : "";
    const end = phrase && /[\p{Cased}\d]\p{M}*$/u.test(term) ? "(?![\\p{Cased}\\p{M}\\d])" : "";
    const pattern = new RegExp(start + term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&") + end, "u");
    const inName = (text, example) => !phrase && text === example.name && foldCase(text).includes(term);
    return (text, example) => pattern.test(foldCase(text)) || inName(text, example);
  });
  return (example) => terms.every((matches) => textsOf(example).some((text) => matches(text, example)));
}

function tags(example, model) {
  const caption = example.captions[model];
  const faults = [
    caption.repeats && "repeats itself",
    caption.dangles && "ends mid-phrase",
    caption.finished === false && "cut off",
  ].filter(Boolean);
  const leads = isComparison && lead(example, model) > 0;
  return element("p", { className: "tags" },
    isComparison && element("b", {}, element("bdi", {}, data.models[model])),
    element("span", { className: leads ? "tag leads" : "tag" }, `CIDEr ${caption.cider.toFixed(0)}`),
    ...faults.map((fault) => element("span", { className: "tag fault" }, fault)));
}

function pane(example, model) {
  const caption = example.captions[model];
  const prefix = `${example.index}.${model}.`;
  const findPin = () => view.getAll("word").find((word) => word.startsWith(prefix));
  const onPin = (word) => {
    if (findPin()) view.delete("word", findPin());
    if (word !== null) view.append("word", prefix + word);
    history.replaceState(history.state, "", addressOf(view));
  };
  const images = caption.blank ? [{ name: "", size: caption.blank }] : example.images;
  const pinnedWord = findPin() ? Number(findPin().slice(prefix.length)) : null;
  return element("div", { className: "pane" },
    element("div", { className: "answer" }, tags(example, model), viewer(images, caption, pinnedWord, onPin)));
}

const addressOf = (query) => `?${query}#images`;

/** Returns a link to the present view with only the example of this name, or with all of them for null. */
function link(name, title, ...children) {
  const target = () => {
    const query = new URLSearchParams(view);
    if (name === null) query.delete("photo");
    else query.set("photo", name);
    return addressOf(query);
  };
  const anchor = element("a", { href: target(), title }, ...children);
  anchor.onpointerdown = anchor.onfocus = () => (anchor.href = target()); // the view may have changed
  anchor.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const card = anchor.closest(".card");
    const position = { name: name ?? view.get("photo"), top: card?.getBoundingClientRect().top };
    if (card) history.replaceState(position, "");
    history.pushState(name === null ? position : null, "", target());
    followAddress();
  };
  return anchor;
}

function card(example) {
  // Baselines and files of predictions have captions, but no maps.
  const models = [...example.captions.keys()];
  const hasMaps = (model) => "words" in example.captions[model];
  return element("article", { className: "card" },
    element("h3", {}, link(example.name, "Show this image alone", element("bdi", {}, example.name))),
    element("div", { className: "panes" }, ...models.filter(hasMaps).map((model) => pane(example, model))),
    ...models.filter((model) => !hasMaps(model)).map((model) => element("div", { className: "text-only" },
      tags(example, model), element("p", { dir: "auto" }, example.captions[model].text))),
    element("ul", { className: "references muted", ariaLabel: "References" },
      ...example.references.map((text) => element("li", { dir: "auto" }, text))));
}

function drawMore() {
  const drawn = $("#cards").children.length;
  $("#cards").append(...listed.slice(drawn, drawn + BATCH).map(card));
  $("#more").hidden = drawn + BATCH >= listed.length;
}

function drawList() {
  const [name, { key, leader }] = [view.get("photo"), ORDERS.get($("#order").value)];
  const candidates = data.examples.filter((example) => leader === undefined || lead(example, leader) > 0);
  listed = name !== null ? data.examples.filter((example) => example.name === name) : candidates
    .filter(FILTERS[$("#filter").value])
    .filter(searchFor($("#search").value, SEARCHED_TEXTS[$("#within").value]))
    .map((example) => [key(example), example])
    .sort(([a], [b]) => a - b)
    .map(([, example]) => example);
  let summary = `${listed.length.toLocaleString("en")} of ${plural(data.examples.length, "image")}`;
  if (name === null && !candidates.length) summary = `${data.models[leader]} leads on none of these images.`;
  if (name !== null && !listed.length) summary = `This report has no image named “${name}”`;
  $("#count").replaceChildren(summary);
  if (name !== null) $("#count").append(". ", link(null, "", "Show all"));
  $("#cards").classList.toggle("mark-novel", $("#filter").value === NOVEL);
  $("#cards").classList.toggle("alone", name !== null);
  $("#cards").replaceChildren();
  drawMore();
}

/** Scrolls to the example that the view is about: the one shown alone, left by a link, or with a pinned word. */
function scrollToExample() {
  if (view.has("photo")) return $("#count").scrollIntoView();
  const { name, top } = history.state ?? {};
  const pinned = Number.parseInt(view.getAll("word").at(-1));
  const position = listed.findIndex((example) => (name ? example.name === name : example.index === pinned));
  if (position < 0) return;
  while ($("#cards").children.length <= position) drawMore();
  const target = $("#cards").children[position];
  target.scrollIntoView();
  if (top !== undefined) scrollBy(0, target.getBoundingClientRect().top - top);
}

function followAddress() {
  const query = new URLSearchParams(location.search);
  if (String(view) === String(query)) return; // only the section has changed
  view = query;
  for (const [id, choices] of Object.entries(MENUS)) {
    $(`#${id}`).value = choices.includes(view.get(id)) ? view.get(id) : choices[0];
  }
  $("#search").value = view.get("search") ?? "";
  drawList();
  scrollToExample();
  requestAnimationFrame(scrollToExample); // again, after the browser has scrolled to #images or to an old offset
}

function followControl({ target: { id, value } }) {
  if (value === (MENUS[id]?.[0] ?? "")) view.delete(id);
  else view.set(id, value);
  if (id === "order") view.delete("shuffle");
  if (id === "order" && value === "Random") view.set("shuffle", Math.ceil(Math.random() * 1e6));
  if (id !== "maps") {
    view.delete("photo");
    view.delete("word");
    drawList();
  }
  history.replaceState(null, "", addressOf(view));
}

for (const [id, choices] of Object.entries(MENUS)) {
  if (id !== "maps") $(`#${id}`).append(...choices.map((choice) => new Option(choice, choice)));
  $(`#${id}`).onchange = followControl;
}
$("#search").oninput = followControl;
onpopstate = followAddress;
addEventListener("load", scrollToExample);
$("#more").onclick = drawMore;

// All cards have the shape of the median example, so that they line up. Wide examples get wider cards.
const aspects = data.examples
  .map(({ images, captions }) => arrange(images.length ? images : [{ size: captions.find((each) => each.blank).blank }]).aspect)
  .sort((a, b) => a - b);
const aspect = aspects[aspects.length >> 1];
$("#cards").style.setProperty("--stage", Math.max(1, aspect));
if (aspect > PANORAMIC) $("#cards").style.setProperty("--pane", "540px");
$("#cards").style.setProperty("--panes", data.examples[0].captions.filter((caption) => "words" in caption).length);
new IntersectionObserver(([end]) => end.isIntersecting && drawMore(), { rootMargin: "600px" }).observe($("#more"));
followAddress();
