// Draws the learning curves that `curves.py` prepares. A ring marks the best epoch.

const CHART = { width: 300, height: 170, left: 40, right: 290, top: 10, bottom: 134 };
const LINE_COLOURS = 6; // the number of .series-N classes in the style sheet

/** Creates an SVG element. */
function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** Returns a few round numbers from `low` to `high`, at least `minStep` apart. */
function ticks(low, high, minStep = 0) {
  const rough = Math.max((high - low) / 5, minStep) || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  const count = Math.floor(high / step) - first + 1;
  return Array.from({ length: count }, (_, i) => Number(((first + i) * step).toPrecision(6)));
}

function chart({ title, explanation, lines }) {
  const { width, height, left, right, top, bottom } = CHART;
  const points = lines.flatMap((line) => line.points);
  const last = Math.max(...points.map(([epoch]) => epoch));
  const values = points.map(([, value]) => value);
  const margin = 0.06 * (Math.max(...values) - Math.min(...values)) || 1;
  const [low, high] = [Math.min(...values) - margin, Math.max(...values) + margin];
  const x = (epoch) => left + ((right - left) * (epoch - 0.5)) / last;
  const y = (value) => bottom - ((bottom - top) * (value - low)) / (high - low);
  const series = (index) => `series-${index % LINE_COLOURS}`;

  const svg = shape("svg", { viewBox: `0 0 ${width} ${height}`, tabindex: 0, role: "img", "aria-label": title });
  for (const value of ticks(low, high)) {
    svg.append(
      shape("line", { class: "rule", x1: left, x2: right, y1: y(value), y2: y(value) }),
      shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, value));
  }
  for (const epoch of ticks(1, last, 1)) svg.append(shape("text", { x: x(epoch), y: bottom + 15 }, epoch));
  const cursor = shape("line", { class: "cursor", y1: top, y2: bottom });
  svg.append(shape("text", { x: (left + right) / 2, y: height - 5 }, "Epoch"), cursor);
  lines.forEach(({ points, best }, index) => {
    const path = points.map(([epoch, value]) => `${x(epoch)},${y(value)}`).join(" ");
    const dots = points.map(([epoch, value]) => shape("circle", {
      cx: x(epoch), cy: y(value), ...(epoch === best ? { r: 5, class: "ring" } : { r: 1.8 }),
    }));
    svg.append(shape("g", { class: series(index) }, shape("polyline", { points: path }), ...dots));
  });

  const readout = element("ul", { ariaLive: "polite" });
  let selected = null;
  /** Shows each line's value at an epoch, or at its best epoch if `epoch` is null. */
  function read(epoch) {
    selected = epoch === null ? null : Math.min(last, Math.max(1, epoch));
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, selected ? x(selected) : -10);
    readout.replaceChildren(...lines.map(({ name, points, best }, index) => {
      const at = selected ?? best;
      const value = points.find(([epoch]) => epoch === at)?.[1].toFixed(2) ?? "–";
      return element("li", {},
        element("span", { className: series(index) }, "● "),
        lines.length > 1 && element("bdi", {}, name), lines.length > 1 && ": ",
        element("b", {}, value),
        points.length ? ` at epoch ${at}${at === best ? ", which the run uses" : ""}` : " not recorded");
    }));
  }
  svg.onpointermove = svg.onpointerdown = ({ clientX }) => {
    const onPage = svg.getBoundingClientRect();
    const across = ((clientX - onPage.left) * width) / onPage.width;
    read(Math.ceil((last * (across - left)) / (right - left)));
  };
  svg.onpointerleave = (event) => event.pointerType !== "touch" && read(null);
  svg.addEventListener("blur", () => read(null));
  svg.onkeydown = ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step) read((selected ?? lines[0].best) + step);
  };
  read(null);
  return element("figure", { className: "chart" },
    element("figcaption", {}, title, element("small", {}, explanation)), svg, readout);
}

$(".charts").append(...data.charts.map(chart));
const sameForAll = new Set(data.validation.map(({ text }) => text)).size === 1;
$("#validation").append(...(sameForAll
  ? [element("li", {}, data.validation[0].text)]
  : data.validation.map(({ name, text }) => element("li", {}, element("bdi", {}, name), `: ${text}`))));
