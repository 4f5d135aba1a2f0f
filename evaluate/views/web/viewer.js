// What every page has: a photo, lit where the model looked for a word of its caption.
// A page's scripts follow this one in one module. Users' text enters the page only as text nodes.

const data = JSON.parse(document.getElementById("data").textContent);
const $ = (selector) => document.querySelector(selector);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

$("#theme").onclick = () => {
  const style = document.documentElement.style;
  const dark = style.colorScheme
    ? style.colorScheme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
};

$("#maps").addEventListener("change", () => {
  for (const each of document.querySelectorAll(".viewer:has(.lit)")) each.relight();
});

/** The kind of map that is wanted, or attention where a caption has no other. */
const mapKind = ({ maps }) => ($("#maps").value in maps ? $("#maps").value : "attention");

const UPSAMPLING = 8;
const BLUR = 0.6; // in cells
const SHADE = 0.7; // of black, where the model does not look
const GLOW = 0.4; // of the lamp, where it looks most, so that a dark object shows as lit
const LAMP = [255, 236, 170];

/** Each row upsampled with a Gaussian, and the result transposed. Twice makes a smooth map. */
function spread(values, rows, columns) {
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

function paintLight(canvas, { grid: [rows, columns], levels, hard }, word) {
  const bytes = atob(levels).slice(word * rows * columns, (word + 1) * rows * columns);
  let map = Array.from(bytes, (byte) => byte.charCodeAt(0));
  if (!hard) map = spread(spread(map, rows, columns), columns * UPSAMPLING, rows);
  const scale = hard ? 1 : UPSAMPLING;
  const image = new ImageData((canvas.width = columns * scale), (canvas.height = rows * scale));
  const peak = map.reduce((a, b) => Math.max(a, b));
  map.forEach((value, place) => {
    const lit = value / peak;
    const glow = GLOW * lit ** 2;
    const opacity = SHADE * (1 - lit) ** 1.5 + glow;
    image.data.set([...LAMP.map((colour) => (colour * glow) / opacity), 255 * opacity], 4 * place);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
}

/** The photo, and a function that lights it for a word, or for none (null). */
function photoFrame({ name, picture, size: [width, height] }, caption) {
  const frame = element("div", { className: "frame" }, picture
    ? element("img", { src: picture, alt: name, draggable: false })
    : element("span", { className: "quiet" }, "Photo not found"));
  frame.style.setProperty("--aspect", width / height);
  if (!caption.maps.attention) return [frame, () => {}];

  const canvas = element("canvas", { className: "light", hidden: true, width: 1, height: 1 });
  const [left, top, right, bottom] = caption.box;
  const box = { left, top, width: right - left, height: bottom - top };
  for (const [side, share] of Object.entries(box)) canvas.style[side] = `${100 * share}%`;
  canvas.classList.toggle("cropped", box.width * box.height < 1);
  const label = element("span", { className: "kind" });
  frame.append(canvas, label);
  return [frame, (word) => {
    canvas.hidden = label.hidden = word === null;
    if (word === null) return;
    const kind = (label.textContent = mapKind(caption));
    canvas.classList.toggle("hard", caption.maps[kind].hard);
    paintLight(canvas, caption.maps[kind], word);
  }];
}

/** The caption's words, with spaces only where its text has them: not in Chinese, nor in "it's". */
function captionLine({ text, words, probabilities, unknown, novel = [] }) {
  const line = element("p", { className: "caption", dir: "auto" });
  let end = 0;
  words.forEach((word, index) => {
    if (word === " ") return;
    if (text[end] === " ") line.append(text[end++]);
    end += word.length;
    const span = element("span", { className: "word", role: "button", tabIndex: -1 }, word);
    span.dataset.index = index;
    span.classList.toggle("novel", novel.includes(index));
    span.classList.toggle("unknown", unknown.includes(word));
    span.style.setProperty("--probability", `${100 * probabilities[index]}%`);
    line.append(span);
  });
  return line;
}

function wordFacts({ words, probabilities, gates, unknown }, index) {
  const probability = probabilities[index] < 0.005 ? "under 0.01" : probabilities[index].toFixed(2);
  return [
    element("b", {}, element("bdi", {}, words[index])),
    unknown.includes(words[index]) ? ": a word that the model does not know" : `: probability ${probability}`,
    gates ? `, gate ${gates[index].toFixed(2)}` : "",
  ];
}

/** A photo and one caption, for mouse, touch and keyboard. */
function viewer(photo, caption) {
  const [frame, lightFor] = photoFrame(photo, caption);
  const line = captionLine(caption);
  const words = [...line.children];
  const readout = element("p", { className: "readout quiet", ariaLive: "polite" });
  const hint = caption.maps.attention ? "Point at a word, or tap it" : "This model has no attention";
  let kept = null;
  let pinned = false; // by a click or a tap, and not just by the keyboard passing through

  function show(span) {
    const index = span && Number(span.dataset.index);
    for (const word of words) word.classList.toggle("lit", word === span);
    readout.replaceChildren(...(span ? wordFacts(caption, index) : [hint]));
    lightFor(index);
  }

  function keep(span, pin = false) {
    [kept, pinned] = [span, pin];
    for (const word of words) {
      word.ariaPressed = word === span;
      word.tabIndex = word === (span ?? words[0]) ? 0 : -1; // one stop of Tab for each caption
    }
    show(span);
  }

  for (const word of words) {
    word.onpointerenter = (event) => event.pointerType !== "touch" && show(word);
    word.onclick = () => keep(word === kept && pinned ? null : word, true);
    word.onfocus = () => word.matches(":focus-visible") && keep(word);
  }
  // Only leaving the whole line puts the light out, so that it does not flash between words.
  line.onpointerleave = () => show(kept);
  line.addEventListener("focusout", (event) => pinned || line.contains(event.relatedTarget) || keep(null));
  frame.onclick = () => keep(null);
  line.onkeydown = (event) => {
    const here = words.indexOf(event.target);
    const right = getComputedStyle(line).direction === "rtl" ? -1 : 1;
    const next = { ArrowRight: here + right, ArrowLeft: here - right, Home: 0, End: words.length - 1 };
    if (event.key in next) words[next[event.key]]?.focus();
    else if (event.key === "Escape") keep(null);
    else if (event.key === "Enter" || event.key === " ") event.target.click();
    else return;
    event.preventDefault();
  };
  keep(null);
  if (!words.length) line.append(element("i", { className: "quiet" }, "No words"));
  const stage = element("div", { className: "stage" }, frame);
  return element("div", { className: "viewer", relight: () => show(line.querySelector(".lit")) }, stage, line, readout);
}
