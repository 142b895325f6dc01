"use strict";
// Names reach the page only through textContent and attributes, so they always stay text.
const byId = (id) => document.getElementById(id);
const { tensors, findings } = JSON.parse(byId("data").textContent);
const ROWS_AT_A_TIME = 100;
const NAME_TAIL = 10;
const PLOT = { left: 34, right: 668, top: 10, bottom: 226, mostDb: 80, leastDb: -20 };

tensors.forEach((tensor, index) => {
  tensor.index = index;
  tensor.text = `${tensor.name} ${tensor.quantized_name} ${tensor.op} ${tensor.dtype}`.toLowerCase();
});
const perLayerDb = (tensor) => tensor.local_sqnr_db ?? Infinity;
const worstOf = (list) => list.reduce((worst, each) => (perLayerDb(each) < perLayerDb(worst) ? each : worst), list[0]);
// A value that the model holds in several types has a row for each.
const named = findings.map((finding) => worstOf(tensors.filter((each) => each.source_name === finding.tensor)));
const flagged = new Set(named.filter((tensor, n) => tensor && findings[n].severity !== "info"));

const short = (x) => {
  if (x == null) return "-";
  if (Math.abs(x) > 1e300) return "∞";
  return Math.abs(x) >= 1e5 || (x !== 0 && Math.abs(x) < 1e-3) ? x.toExponential(1) : String(Number(x.toPrecision(3)));
};
const decibels = (x) => (x == null ? "-" : x >= 200 ? "exact" : x.toFixed(1));

function add(parent, tag, attributes = {}, text = null) {
  const namespace = tag === "svg" ? byId("plot").namespaceURI : parent.namespaceURI;
  const node = parent.appendChild(document.createElementNS(namespace, tag));
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  if (text !== null) node.textContent = text;
  return node;
}

// The style sheet cuts the first span to fit, so a long name loses its middle and keeps its tail.
function showName(parent, name) {
  const letters = [...name], cut = Math.max(letters.length - NAME_TAIL, 0);
  parent.replaceChildren();
  for (const part of [letters.slice(0, cut), letters.slice(cut)]) add(parent, "span", {}, part.join(""));
}

function drawHistogram(svg, { histogram, range }, width, height, withLabels) {
  if (!histogram) return;
  const { start, stop, counts } = histogram;
  const low = Math.min(start, range?.[0] ?? start), high = Math.max(stop, range?.[1] ?? stop);
  const x = (value) => 2 + ((value - low) / (high - low)) * (width - 4);
  const tallest = Math.log1p(Math.max(...counts)), bin = (x(stop) - x(start)) / counts.length;
  const bars = counts.map((count, n) => {
    const size = Math.max((Math.log1p(count) / tallest) * (height - 3), 1);
    return count ? `M${x(start) + n * bin} ${height}v${-size}h${Math.max(bin, 1.5)}v${size}z` : "";
  });
  add(svg, "path", { class: "values", d: bars.join("") });
  if (range) {
    const size = Math.max(x(range[1]) - x(range[0]), 1);
    add(svg, "rect", { class: "range", x: x(range[0]), y: 0.5, width: size, height: height - 1 });
  }
  for (const [share, anchor] of withLabels ? [[0, "start"], [0.5, "middle"], [1, "end"]] : []) {
    const value = low + share * (high - low);
    add(svg, "text", { x: x(value), y: height + 15, "text-anchor": anchor }, short(value));
  }
}

const placeOf = (index) => PLOT.left + ((index + 0.5) / tensors.length) * (PLOT.right - PLOT.left);

function drawPlot() {
  const svg = byId("plot"), bounded = (db) => Math.min(Math.max(db, PLOT.leastDb), PLOT.mostDb);
  const figures = tensors.flatMap((each) => [each.sqnr_db, each.local_sqnr_db]).filter((db) => db !== null && db < 200);
  const low = Math.floor(bounded(figures.reduce((a, b) => Math.min(a, b), 0)) / 10) * 10;
  const high = Math.ceil(bounded(figures.reduce((a, b) => Math.max(a, b), 40)) / 10) * 10;
  const y = (db) => PLOT.bottom - ((Math.min(Math.max(db, low), high) - low) / (high - low)) * (PLOT.bottom - PLOT.top);
  for (let db = low; db <= high; db += 10) {
    add(svg, "path", { class: "grid", d: `M${PLOT.left} ${y(db)}H${PLOT.right}` });
    add(svg, "text", { x: PLOT.left - 6, y: y(db) + 4, "text-anchor": "end" }, db === high ? `≥${db}` : db === PLOT.leastDb ? `≤${db}` : db);
  }
  const axis = [[placeOf(0), "0"], [(PLOT.left + PLOT.right) / 2, "Tensor #, in execution order"], [placeOf(tensors.length - 1), tensors.length - 1]];
  for (const [x, text] of tensors.length > 1 ? axis : []) add(svg, "text", { x, y: PLOT.bottom + 18, "text-anchor": "middle" }, text);
  add(svg, "path", { id: "cursor", class: "cursor" });
  add(svg, "polyline", { class: "cumulative", points: tensors.map((each) => `${placeOf(each.index)},${y(each.sqnr_db)}`).join(" ") });
  const dots = tensors.filter((each) => each.local_sqnr_db !== null).map((each) => `M${placeOf(each.index)} ${y(perLayerDb(each))}h0`);
  add(svg, "path", { class: "per-layer", d: dots.join(""), "stroke-width": tensors.length > 300 ? 2.5 : 6 });
  for (const each of flagged) add(svg, "circle", { class: "finding", cx: placeOf(each.index), cy: y(each.local_sqnr_db ?? each.sqnr_db), r: 8 });

  const under = (event) => {
    const { x } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    const index = Math.floor(((x - PLOT.left) / (PLOT.right - PLOT.left)) * tensors.length);
    return tensors[Math.min(Math.max(index, 0), tensors.length - 1)];
  };
  svg.onpointermove = (event) => preview(under(event));
  svg.onpointerleave = () => preview(chosen);
  svg.onclick = (event) => choose(under(event));
}

let chosen = null;

function preview(tensor) {
  if (!tensor) return;
  showName(byId("chosen"), tensor.name);
  byId("chosen").title = tensor.name;
  byId("cursor").setAttribute("d", `M${placeOf(tensor.index)} ${PLOT.top}V${PLOT.bottom}`);
  const range = tensor.range ? `Range ${short(tensor.range[0])} to ${short(tensor.range[1])}, scale ${short(tensor.scale)}. ` : "";
  byId("about").textContent = `${tensor.op}, ${tensor.dtype} [${tensor.shape.join(", ")}]. ${range}`
    + `SQNR in dB: ${decibels(tensor.local_sqnr_db)} per-layer, ${decibels(tensor.sqnr_db)} cumulative.`;
  byId("histogram").replaceChildren();
  drawHistogram(byId("histogram"), tensor, 420, 180, true);
}

function choose(tensor) {
  if (!tensor) return;
  chosen?.row?.classList.remove("chosen");
  chosen = tensor;
  tensor.row?.classList.add("chosen");
  preview(tensor);
}

const COLUMNS = [
  { title: "#", key: "index", format: String },
  { title: "Tensor", key: "name", style: "name" },
  { title: "Operator", key: "op" },
  { title: "Type", key: "dtype" },
  { title: "Per-layer dB", key: "local_sqnr_db", format: decibels },
  { title: "Cumulative dB", key: "sqnr_db", format: decibels },
  { title: "Max LSB", key: "local_max_steps", format: short, largestFirst: true },
  { title: "Largest error", key: "max_abs_error", format: short, largestFirst: true },
];
const body = byId("tensors").tBodies[0];
const styleOf = (column) => column.style ?? (column.format ? "number" : "");
let order = { column: COLUMNS[0], sign: 1 }, listed = [];

function rowOf(tensor) {
  const row = (tensor.row = document.createElement("tr"));
  row.classList.toggle("flagged", flagged.has(tensor));
  row.classList.toggle("chosen", tensor === chosen);
  row.title = tensor.name;
  row.tabIndex = 0;
  row.onclick = row.onfocus = () => choose(tensor);
  for (const column of COLUMNS) {
    const cell = add(row, "td", { class: styleOf(column) });
    if (column.key === "name") showName(add(cell, "div", { class: "shortened" }), tensor.name);
    else cell.textContent = (column.format ?? String)(tensor[column.key]);
  }
  drawHistogram(add(add(row, "td"), "svg", { viewBox: "0 0 120 22" }), tensor, 120, 22, false);
  return row;
}

// Rows are made as they scroll into view, which keeps thousands of tensors quick.
function showMore() {
  body.append(...listed.slice(body.rows.length, body.rows.length + ROWS_AT_A_TIME).map((each) => each.row ?? rowOf(each)));
}

function list() {
  const words = byId("search").value.toLowerCase().split(/\s+/), { key } = order.column;
  listed = tensors.filter((tensor) => words.every((word) => tensor.text.includes(word)));
  listed.sort((a, b) => (a[key] === null) - (b[key] === null) || order.sign * ((a[key] > b[key]) - (a[key] < b[key])));
  byId("count").textContent = `${listed.length} of ${tensors.length}`;
  for (const column of COLUMNS) {
    column.cell.setAttribute("aria-sort", column !== order.column ? "none" : order.sign > 0 ? "ascending" : "descending");
  }
  body.replaceChildren();
  byId("scroller").scrollTop = 0;
  showMore();
}

const header = byId("tensors").tHead.rows[0];
for (const column of COLUMNS) {
  column.cell = add(header, "th", { class: styleOf(column) });
  add(column.cell, "button", { type: "button" }, column.title).onclick = () => {
    order = { column, sign: column === order.column ? -order.sign : column.largestFirst ? -1 : 1 };
    list();
  };
}
add(header, "th", {}, "Values and range");
byId("search").oninput = list;
byId("scroller").onscroll = ({ target }) => {
  if (target.scrollTop + 2 * target.clientHeight > target.scrollHeight) showMore();
};
for (const link of document.querySelectorAll("[data-finding]")) link.onclick = () => choose(named[link.dataset.finding]);
drawPlot();
choose([...flagged][0] ?? worstOf(tensors));
list();
