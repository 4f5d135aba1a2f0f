// The viewer that every page uses: an example's images, highlighted by the map of one word.
// A page's other scripts follow this one in a single module.
// Users' text enters the page only as text nodes, never as HTML.

const data = JSON.parse(document.getElementById("data").textContent);
const $ = (selector) => document.querySelector(selector);
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Creates an element. Children that are false, null, 0 or empty are skipped. */
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

$("#theme").onclick = () => {
  const style = document.documentElement.style;
  const dark = style.colorScheme
    ? style.colorScheme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
};

$("#maps").addEventListener("change", () => {
  for (const each of document.querySelectorAll(".viewer:has(.active)")) each.redraw();
});

/** Returns the kind of map that the menu selects, or "attention" if the caption lacks that kind. */
const mapKind = ({ maps }) => ($("#maps").value in maps ? $("#maps").value : "attention");

const UPSAMPLING = 8;
const BLUR = 0.6; // the Gaussian's standard deviation, in grid cells
const SHADE_OPACITY = 0.7; // of the black that covers the image where the map is zero
const TINT_OPACITY = 0.4; // of the tint at the map's peak, which makes dark objects stand out too
const TINT = [255, 236, 170];

/** Upsamples each row with a Gaussian, and transposes the result. Two calls smooth both axes. */
function upsampleRows(values, rows, columns) {
  const result = new Float32Array(rows * columns * UPSAMPLING);
  for (let x = 0; x < columns * UPSAMPLING; x++) {
    const centre = (x + 0.5) / UPSAMPLING - 0.5;
    const weights = Array.from({ length: columns }, (_, column) =>
      Math.exp(-0.5 * ((column - centre) / BLUR) ** 2));
    const total = weights.reduce((a, b) => a + b);
    for (let row = 0; row < rows; row++) {
      for (let column = 0; column < columns; column++) {
        result[x * rows + row] += (values[row * columns + column] * weights[column]) / total;
      }
    }
  }
  return result;
}

/** Decodes a caption's maps into a string of one character for each cell. See `page.py`. */
const decodeLevels = (levels) => atob(levels).replace(/\0([^])/g, (_, count) => "\0".repeat(count.charCodeAt(0)));

/** Paints one word's map, on one canvas for each image. All the images share one scale. */
function paintMaps(canvases, { grid: [rows, columns], levels, smooth }, word) {
  const [bytes, cells, scale] = [decodeLevels(levels), rows * columns, smooth ? UPSAMPLING : 1];
  const maps = canvases.map((_, image) => {
    const start = (word * canvases.length + image) * cells;
    const map = Array.from(bytes.slice(start, start + cells), (byte) => byte.charCodeAt(0));
    return smooth ? upsampleRows(upsampleRows(map, rows, columns), columns * UPSAMPLING, rows) : map;
  });
  const peak = Math.max(...maps.map((map) => map.reduce((a, b) => Math.max(a, b))));
  canvases.forEach((canvas, image) => {
    const pixels = new ImageData((canvas.width = columns * scale), (canvas.height = rows * scale));
    maps[image].forEach((value, pixel) => {
      const tint = TINT_OPACITY * (value / peak) ** 2;
      const opacity = SHADE_OPACITY * (1 - value / peak) ** 1.5 + tint;
      pixels.data.set([...TINT.map((colour) => (colour * tint) / opacity), 255 * opacity], 4 * pixel);
    });
    canvas.getContext("2d").putImageData(pixels, 0, 0);
    canvas.classList.toggle("pixelated", !smooth);
  });
}

/** Returns a canvas that covers `box`: left, top, right and bottom, as fractions of the image. */
function mapCanvas([left, top, right, bottom]) {
  const canvas = element("canvas", { className: "map", hidden: true, width: 1, height: 1 });
  const box = { left, top, width: right - left, height: bottom - top };
  for (const [side, fraction] of Object.entries(box)) canvas.style[side] = `${100 * fraction}%`;
  canvas.classList.toggle("cropped", left > 0 || top > 0);
  return canvas;
}

const PANORAMIC = 2.5; // images that are wider than this, for their height, get more of the page's width

/** Returns how many of an example's images go in a row, and the aspect ratio of them all together. */
function arrange(images) {
  const across = images.length <= 3 ? images.length : Math.ceil(Math.sqrt(images.length));
  const [width, height] = images[0].size;
  return { across, aspect: (across * width) / (Math.ceil(images.length / across) * height) };
}

/** Returns the element that holds the images, and a function that shows a word's map (or none, for null). */
function imageStage(images, caption) {
  const canvases = caption.boxes.map(mapCanvas);
  const frames = images.map(({ name, picture, size: [width, height] }, index) => {
    const frame = element("div", { className: "frame", title: images.length > 1 ? name : "" },
      picture && element("img", { src: picture, alt: name, draggable: false }),
      !picture && name && element("span", { className: "muted" }, "Image not found"),
      canvases[index]);
    frame.style.setProperty("--aspect", width / height);
    return element("div", { className: "slot" }, frame);
  });
  const label = element("span", { className: "kind", hidden: true });
  const stage = element("div", { className: "stage" }, ...frames, label);
  const { across, aspect } = arrange(images);
  stage.style.setProperty("--across", across);
  stage.style.setProperty("--shape", aspect);
  stage.classList.toggle("panoramic", aspect > PANORAMIC);
  return [stage, (word) => {
    if (!caption.maps.attention) return;
    for (const each of [...canvases, label]) each.hidden = word === null;
    label.textContent = word === null ? "" : mapKind(caption);
    if (word !== null) paintMaps(canvases, caption.maps[mapKind(caption)], word);
  }];
}

/** Returns the caption exactly as it is written, with a span around each word. */
function captionLine({ words, gaps, probabilities, unknown, novel = [] }) {
  const line = element("p", { className: "caption", dir: "auto" }, gaps[0]);
  words.forEach((word, index) => {
    const span = element("span", { className: "word", role: "button", tabIndex: -1 }, word);
    span.dataset.index = index;
    span.classList.toggle("novel", novel.includes(index));
    span.classList.toggle("unknown", unknown.includes(index));
    span.style.setProperty("--probability", `${100 * probabilities[index]}%`);
    line.append(word.trim() ? span : word, gaps[index + 1]);
  });
  return line;
}

/** Returns the parts of the line that gives a word's probability and gate. */
function wordDetails({ words, probabilities, gates, unknown }, index) {
  const probability = probabilities[index] < 0.005 ? "under 0.01" : probabilities[index].toFixed(2);
  return [
    element("b", {}, element("bdi", {}, words[index])),
    unknown.includes(index) ? ": not in the model's vocabulary" : `: probability ${probability}`,
    gates ? `, gate ${gates[index].toFixed(2)}` : "",
  ];
}

/**
 * Returns a viewer of one caption and its images, for mouse, touch and keyboard.
 * `pinnedWord` is the index of a word whose map is shown at first.
 * `onPin` is called with the index of the word that the user pins, or with null when none is pinned.
 */
function viewer(images, caption, pinnedWord = null, onPin = () => {}) {
  const [stage, showMap] = imageStage(images, caption);
  const line = captionLine(caption);
  const words = [...line.children];
  const readout = element("p", { className: "readout muted", ariaLive: "polite" });
  const hint = caption.maps.attention ? "Point at a word, or tap it" : "This model has no attention";
  const indexOf = (span) => span && Number(span.dataset.index);
  let selected = words.find((span) => indexOf(span) === pinnedWord) ?? null;
  let pinned = selected !== null; // false if the word merely has the keyboard's focus

  function show(span) {
    for (const word of words) word.classList.toggle("active", word === span);
    readout.replaceChildren(...(span ? wordDetails(caption, indexOf(span)) : [hint]));
    showMap(indexOf(span));
  }

  function showSelected() {
    for (const word of words) {
      word.ariaPressed = word === selected;
      word.tabIndex = word === (selected ?? words[0]) ? 0 : -1; // Tab stops once in each caption
    }
    show(selected);
  }

  function select(span, pin = false) {
    if (pin || pinned) onPin(pin ? indexOf(span) : null);
    [selected, pinned] = [span, pin];
    showSelected();
  }

  for (const word of words) {
    word.onpointerenter = (event) => event.pointerType !== "touch" && show(word);
    word.onclick = () => select(word === selected && pinned ? null : word, true);
    word.onfocus = () => word !== selected && word.matches(":focus-visible") && select(word);
  }
  // Hide the map only when the pointer leaves the whole line, so that it does not flicker between words.
  line.onpointerleave = () => show(selected);
  line.addEventListener("focusout", (event) => pinned || line.contains(event.relatedTarget) || select(null));
  stage.onclick = () => select(null);
  line.onkeydown = (event) => {
    const here = words.indexOf(event.target);
    const right = getComputedStyle(line).direction === "rtl" ? -1 : 1;
    const next = { ArrowRight: here + right, ArrowLeft: here - right, Home: 0, End: words.length - 1 };
    if (event.key in next) words[next[event.key]]?.focus();
    else if (event.key === "Escape") select(null);
    else if (event.key === "Enter" || event.key === " ") event.target.click();
    else return;
    event.preventDefault();
  };
  showSelected();
  if (!line.textContent) line.append(element("i", { className: "muted" }, "No words"));
  const redraw = () => show(line.querySelector(".active"));
  return element("div", { className: "viewer", redraw }, stage, line, readout);
}
