// Polls the learner and fills in the page. What the learner says only ever becomes text.

import { drawChart } from "./chart.js";

const POLL_MILLISECONDS = 2000;
// Throughput is averaged over stretches, of which the curve has about this many.
const STRETCHES = 100;
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const fine = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

const byId = (id) => document.getElementById(id);
const say = (id, text) => (byId(id).textContent = text);
// fetch refuses an address that holds a password, as the page's own may.
const get = (path) => fetch(new URL(path, location.origin + location.pathname), { signal: AbortSignal.timeout(10000) });

function element(tag, children, properties = {}) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function fillTable(id, rows) {
  byId(id).replaceChildren(...rows.map((cells) => element("tr", cells.map((cell) => element("td", [cell])))));
}

function duration(seconds) {
  const [unit, size] = [["days", 86400], ["h", 3600], ["min", 60]].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${whole.format(seconds / size)} ${unit}`;
}

function throughput(curve) {
  const stride = Math.ceil(curve.length / STRETCHES);
  const marks = [{ step: 0, seconds: 0 }, ...curve.filter((_, index) => (curve.length - 1 - index) % stride === 0)];
  const rate = (mark, index) => [mark.step, (mark.step - marks[index].step) / (mark.seconds - marks[index].seconds)];
  return marks.slice(1).map(rate).filter(([, value]) => Number.isFinite(value));
}

function showStatus(name, status) {
  document.title = `${name} - cil`;
  say("name", name);
  say("env", status.env);
  Object.assign(byId("state"), { textContent: status.complete ? "complete" : "training", className: "" });
  Object.assign(byId("progress"), { max: status.steps, value: status.step });
  byId("step").replaceChildren(whole.format(status.step), element("small", [` of\u00a0${whole.format(status.steps)}`]));
  say("return", status.mean_return === null ? "-" : fine.format(status.mean_return));
  say("rate", whole.format(status.steps_per_second));
  const known = status.steps_per_second > 0 && !status.complete;
  say("left", known ? duration((status.steps - status.step) / status.steps_per_second) : "-");
  say("bottleneck", status.advice || status.waiting);
  say("waiting", status.waiting);
  const work = (actor) => `${actor.working} of ${actor.threads}${actor.late ? ", past its deadline" : ""}`;
  fillTable("actors", status.actors.map((actor) => [actor.id, actor.address, work(actor)]));
}

function showSnapshots({ snapshots, latest, best }) {
  const row = ({ version, evaluation }) => {
    const names = Object.entries({ latest, best }).flatMap(([name, step]) => (step === version ? [name] : []));
    // The latest step is gone a moment later.
    const link = element("a", [whole.format(version)], { href: `snapshots/${version === latest ? "latest" : version}` });
    const score = evaluation ? `${fine.format(evaluation.mean_return)} ± ${rough.format(evaluation.stderr)}` : "";
    return [link, names.join(", "), score, evaluation?.episodes ?? ""];
  };
  fillTable("snapshots", snapshots.map(row).reverse());
}

function showCharts(curve, snapshots) {
  const line = curve.filter((point) => point.mean_return !== null).map((point) => [point.step, point.mean_return]);
  const dots = snapshots.filter((entry) => entry.evaluation).map((entry) => [entry.version, entry.evaluation.mean_return]);
  drawChart(byId("returns"), { line, dots });
  drawChart(byId("throughput"), { line: throughput(curve), also: [0] });
}

async function showView(channels) {
  const response = await get("view.png");
  if (response.status !== 200) return;
  const strip = await createImageBitmap(await response.blob());
  const captions = ["frame", ...channels];
  const height = strip.height / captions.length;
  const tile = (caption, index) => {
    const canvas = element("canvas", [], { width: strip.width, height });
    canvas.getContext("2d").drawImage(strip, 0, -index * height);
    return element("figure", [canvas, element("figcaption", [caption])]);
  };
  byId("view").replaceChildren(...captions.map(tile));
  strip.close();
}

async function refresh() {
  const { name, status, curve, listing, channels } = await (await get("page.json")).json();
  showStatus(name, status);
  showSnapshots(listing);
  (window.onresize = () => showCharts(curve, listing.snapshots))();
  await showView(channels);
}

for (;;) {
  if (!document.hidden) {
    await refresh().catch(() => Object.assign(byId("state"), { textContent: "not answering", className: "lost" }));
  }
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}
