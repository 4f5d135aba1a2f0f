// The page of `sat-serve`: its toolbar, and the ways in which files are added.

const album = new Album();

function tell(...sentences) {
  $("#message").textContent = sentences.filter(Boolean).join(" ");
}

$("#download").onclick = () => {
  const { total, captioned, checked } = album.counts();
  const question = `Only ${captioned} of ${total} images have a caption. Download the file anyway?`;
  if (captioned < total && !confirm(question)) return;
  const rows = album.all.map((card) => card.row).sort((a, b) => byPath(a.image, b.image));
  download(new Blob([JSON.stringify(rows, null, 1)], { type: "application/json" }), "captions.json");
  tell(checked < total && `${checked} of ${total} captions are checked. sat-extract will leave out the others.`);
};
$("#clear").onclick = () => {
  album.conflicts.clear();
  album.remove(album.all);
};
$("#undo").onclick = () => album.undoRemoval();
$("#replace").onclick = () => album.replaceImages();
$("#ignore").onclick = () => {
  album.conflicts.clear();
  album.render();
};
addEventListener("beforeunload", (event) => {
  if (album.storageFailed && album.all.some((card) => card.edited)) event.preventDefault(); // the browser then asks
});

/** Returns a 64-bit hash of a file's content. crypto.subtle would need localhost or https. */
async function hashOf(file) {
  const content = await readFile(file).catch(() => new ArrayBuffer(0)); // the card will report the error
  const wholeWords = content.byteLength >> 2;
  let [low, high] = [file.size, ~file.size];
  for (const values of [new Uint32Array(content, 0, wholeWords), new Uint8Array(content, 4 * wholeWords)]) {
    for (let i = 0; i < values.length; i++) {
      low = Math.imul(low ^ (low >>> 15) ^ values[i], 0x85ebca6b);
      high = Math.imul(high ^ (high >>> 13) ^ values[i], 0xc2b2ae35);
    }
  }
  return [low, high].map((half) => (half >>> 0).toString(16).padStart(8, "0")).join("");
}

/** Loads a downloaded caption file, and returns a sentence that says how that went. */
async function loadCaptions(file) {
  const rows = await file.text().then(JSON.parse).catch(() => null);
  const isRow = (row) => row?.image && typeof row.image === "string" && typeof row.caption === "string"
    && typeof (row.checked ?? true) === "boolean";
  if (!Array.isArray(rows) || !rows.every(isRow)) {
    return `${file.name} was not loaded: it must be a list of {"image", "caption", "checked"}, as this page downloads it.`;
  }
  // As in sat-extract, a row that does not say otherwise is checked.
  const differing = album.addRows(rows.map(({ image, caption, checked }) =>
    ({ image, caption: caption.trim(), checked: (checked ?? true) && caption.trim() !== "" })));
  return `Loaded ${plural(rows.length, "row")} from ${file.name}.`
    + (differing ? ` The page already had another caption for ${differing} of them. Undo, on those cards, takes the file's.` : "");
}

/** Adds images and caption files, each as {file, path}. In a folder, only files with an image's extension count. */
async function addFiles(files, pasted = false) {
  const visible = files.filter(({ path }) => !/\/(\.|__MACOSX\/)/.test(path)).sort((a, b) => byPath(a.path, b.path));
  const { captions = [], images = [], skipped = [] } = Object.groupBy(visible, ({ path }) => {
    if (/^[^/]*\.json$|\/captions[^/]*\.json$/i.test(path)) return "captions";
    const isImage = !path.includes("/") || data.suffixes.some((suffix) => path.toLowerCase().endsWith(suffix));
    return isImage ? "images" : "skipped";
  });
  tell(`Reading ${plural(visible.length, "file")}…`);
  for (const image of images) Object.assign(image, { hash: await hashOf(image.file), pasted });
  album.addImages(images);
  const outcomes = [];
  for (const { file } of captions) outcomes.push(await loadCaptions(file));
  tell(
    ...outcomes,
    skipped.length && `Skipped ${plural(skipped.length, "file")} without an image's extension.`,
    !visible.length && "There are no images in that folder.");
}

/** Returns the files in a dropped folder and its subfolders. */
async function filesIn(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve) => entry.file(resolve, () => resolve(null)));
    return file ? [{ file, path: entry.fullPath.slice(1) }] : [];
  }
  const [reader, files] = [entry.createReader(), []];
  const nextBatch = () => new Promise((resolve) => reader.readEntries(resolve, () => resolve([])));
  for (let entries; (entries = await nextBatch()).length; ) {
    for (const each of entries) files.push(...(await filesIn(each)));
  }
  return files;
}

const withPath = (file) => ({ file, path: file.webkitRelativePath || file.name });

/** Returns whether a paste or a drop adds files. Text that is aimed at a caption's field goes into the field. */
const addsFiles = (target, { types }) =>
  types.includes("Files") && !(target.matches?.("textarea") && types.includes("text/plain"));

$("#files").onchange = $("#folder").onchange = ({ target }) => {
  addFiles([...target.files].map(withPath));
  target.value = ""; // so that picking the same file again counts as a change
};
$("#drop").onclick = ({ target }) => target.closest("label") || $("#files").click();
document.onpaste = ({ target, clipboardData }) => {
  if (addsFiles(target, clipboardData)) addFiles([...clipboardData.files].map(withPath), true);
};
document.ondragover = (event) => {
  if (!addsFiles(event.target, event.dataTransfer)) return;
  event.preventDefault();
  $("#drop").classList.add("over");
};
document.ondragleave = () => $("#drop").classList.remove("over");
document.ondrop = async (event) => {
  $("#drop").classList.remove("over");
  if (!addsFiles(event.target, event.dataTransfer)) return;
  event.preventDefault();
  // The browser empties the list of items at the first await.
  const dropped = [...event.dataTransfer.items].filter(({ kind }) => kind === "file").map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? filesIn(entry) : [withPath(item.getAsFile())];
  });
  addFiles((await Promise.all(dropped)).flat());
};
