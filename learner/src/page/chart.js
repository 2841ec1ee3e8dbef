// A line and some dots against steps, drawn in an SVG at its own size.

const MARGIN = { left: 48, right: 20, top: 10, bottom: 22 };
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
  node.textContent = text;
  return node;
}

// Round values that cover low..high in about `count` strides.
function ticks(low, high, count) {
  const rough = (high - low || 1) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const stride = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(low / stride);
  const last = Math.max(Math.ceil(high / stride), first + 1);
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * stride);
}

// `line` and `dots` are lists of [step, value]. The values' axis also covers `also`.
export function drawChart(svg, { line, dots = [], also = [] }) {
  const { width, height } = svg.getBoundingClientRect();
  const points = [...line, ...dots];
  if (points.length === 0) {
    return svg.replaceChildren(shape("text", { x: width / 2, y: height / 2, "text-anchor": "middle" }, "Nothing yet"));
  }
  const values = [...points.map(([, value]) => value), ...also];
  const levels = ticks(Math.min(...values), Math.max(...values), 5);
  const lastStep = Math.max(...points.map(([step]) => step));
  const x = (step) => MARGIN.left + (step / lastStep) * (width - MARGIN.left - MARGIN.right);
  const share = (value) => (levels.at(-1) - value) / (levels.at(-1) - levels[0]);
  const y = (value) => MARGIN.top + share(value) * (height - MARGIN.top - MARGIN.bottom);
  svg.replaceChildren(
    ...levels.flatMap((level) => [
      shape("line", { x1: x(0), x2: x(lastStep), y1: y(level), y2: y(level) }),
      shape("text", { x: x(0) - 6, y: y(level) + 4, "text-anchor": "end" }, short.format(level)),
    ]),
    ...ticks(0, lastStep, width / 80)
      .filter((step) => step <= lastStep)
      .map((step) => shape("text", { x: x(step), y: height - 4, "text-anchor": "middle" }, short.format(step))),
    shape("polyline", { points: line.map(([step, value]) => `${x(step)},${y(value)}`).join(" ") }),
    ...dots.map(([step, value]) => shape("circle", { cx: x(step), cy: y(value), r: 4 })),
  );
}
