// Draws the tree of items that graph_html.cc describes. Users' text only ever goes into textContent.
"use strict";

const { title, items } = JSON.parse(document.getElementById("data").textContent);
const [canvas, view, panel, search, coloring] =
    ["canvas", "view", "panel", "search", "coloring"].map((id) => document.getElementById(id));
const MARGIN = 16;  // Round an unfolded item's children, in pixels.
const HEADER = 30;
const LETTER = 7.3;
const MAX_ROWS = 200;
const root = items[0];
const camera = { x: 0, y: 0, zoom: 1 };
let selected = null;

// Sums up each item's subtree.
function prepare(item) {
  item.count = item.op === undefined ? 0 : 1;
  item.total = item.heat ?? 0;
  const groups = new Set(item.group === undefined ? [] : [item.group]);
  for (const child of item.inner) {
    child.parent = item;
    prepare(child).forEach((group) => groups.add(group));
    item.count += child.count;
    item.total += child.total;
  }
  if (groups.size === 1) [item.only] = groups;
  return groups;
}

// Layout. Graphviz placed the children folded. An unfolded child stretches the band of the picture
// that it lies in, along each axis, so everything keeps its order and nothing comes to overlap.

function stretcher(children, axis) {
  const bands = new Map();
  for (const child of children.filter((each) => each.open)) {
    const [centre, size] = [child.box[axis], child.box[axis + 2]];
    const key = axis === 0 ? centre + ":" + size : centre;
    const extra = Math.max(child.extent[axis] - size, bands.get(key)?.extra ?? 0);
    bands.set(key, { centre, size, extra });
  }
  const all = [...bands.values()].sort((a, b) => b.extra - a.extra);
  const kept = [];
  const map = (at) => kept.reduce((sum, { centre, size, extra }) =>
      sum + extra * Math.min(Math.max((at - centre) / size + 0.5, 0), 1), at);
  // Bands that overlap share the room that the larger one makes.
  for (const { centre, size, extra } of all) {
    const room = map(centre + size / 2) - map(centre - size / 2);
    kept.push({ centre, size, extra: Math.max(size + extra - room, 0) });
  }
  return map;
}

function measure(item) {
  if (!item.open) {
    item.extent = item.box.slice(2);
    return;
  }
  item.inner.forEach(measure);
  item.maps = [0, 1].map((axis) => stretcher(item.inner, axis));
  const [width, height] = [0, 1].map((axis) => item.maps[axis](item.size?.[axis] ?? 0));
  item.extent = [Math.max(width + 2 * MARGIN, (item.box?.[2] ?? 0) + MARGIN), height + HEADER + MARGIN];
  item.indent = (item.extent[0] - width) / 2;
}

// Drawing.

function shape(tag, attributes, text) {
  const element = document.createElementNS(canvas.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== undefined) element.textContent = text;
  return view.appendChild(element);
}

function clipped(text, width) {
  const letters = Math.floor((width - 20) / LETTER);
  return text.length <= letters ? text : "\u2026" + text.slice(1 - letters);
}

function hueOf(text) {
  let hash = 0;
  for (const letter of text) hash = (hash * 31 + letter.codePointAt(0)) % 100003;
  return hash * 137.5 % 360;
}

const hottest = () => items.reduce((most, item) => Math.max(most, item.heat ?? 0), 0);
const percent = (share) => (100 * share).toFixed(1) + "% of the time";

// Hue and saturation, or nothing.
function tintOf(item, mostHeat) {
  if (coloring.value === "time") {
    const heat = Math.min(Math.sqrt(item.total / mostHeat), 1);
    return item.total > 0 ? [55 - 55 * heat, 35 + 65 * heat] : null;
  }
  const key = coloring.value === "op" ? item.op : item.only;
  return key === undefined ? null : [hueOf(key), 55];
}

function drawBox(item, mostHeat) {
  const [x, y, width, height] = item.place;
  const box = shape("rect", { x, y, width, height, rx: item.inner.length ? 10 : 4, class: "box" });
  box.item = item;
  box.classList.toggle("open", Boolean(item.open));
  box.classList.toggle("selected", item === selected);
  const tint = tintOf(item, mostHeat);
  if (tint) {
    box.classList.add("tinted");
    box.style.setProperty("--hue", tint[0]);
    box.style.setProperty("--depth", tint[1] + "%");
  }
  if (item.open) {
    shape("text", { x: x + 12, y: y + 19, class: "start" }, "\u2212 " + clipped(item.label, width - 12));
    return;
  }
  const detail = (item.inner.length ? "+ " : "") + (item.op ?? item.count + " nodes");
  shape("text", { x: x + width / 2, y: y + 18 }, clipped(item.label, width));
  shape("text", { x: x + width / 2, y: y + 33, class: "detail" }, clipped(detail, width));
}

// Of several edges that leave one item with one shape, only the first is labelled.
function drawRoute(route, toPage, labelled) {
  const points = [];
  for (let i = 0; i < route.points.length; i += 2) points.push(toPage(route.points[i], route.points[i + 1]));
  const ends = [items[route.from], items[route.to]];
  // A box may be smaller than its stretched band, so an edge is drawn on to its rim.
  const [start, end] = [points[0], points.at(-1)].map(([x, y], i) => {
    const [left, top, width, height] = ends[i].place;
    return [Math.min(Math.max(x, left), left + width), Math.min(Math.max(y, top), top + height)];
  });
  const reach = Math.hypot(end[0] - points.at(-1)[0], end[1] - points.at(-1)[1]) > 3 ? `L${end}` : "";
  const edge = shape("path", { d: `M${start}L${points[0]}C${points.slice(1).join(" ")}${reach}`, class: "edge" });
  edge.classList.toggle("control", !route.label);
  edge.classList.toggle("touched", ends.includes(selected));
  if (route.label && route.label !== "[*]" && !labelled.has(route.from + route.label)) {
    labelled.add(route.from + route.label);
    const [x, y] = points[Math.min(1, points.length - 1)];
    shape("text", { x: x + 5, y: y + 6, class: "detail start" }, route.label);
  }
}

function drawInside(item, mostHeat) {
  const toPage = (x, y) => [item.place[0] + item.indent + item.maps[0](x), item.place[1] + HEADER + item.maps[1](y)];
  for (const child of item.inner) {
    const [x, y, width, height] = child.box;
    const [low, high] = [toPage(x - width / 2, y - height / 2), toPage(x + width / 2, y + height / 2)];
    child.place = [...[0, 1].map((axis) => (low[axis] + high[axis] - child.extent[axis]) / 2), ...child.extent];
  }
  const labelled = new Set();
  for (const route of item.routes ?? []) drawRoute(route, toPage, labelled);
  for (const child of item.inner) {
    drawBox(child, mostHeat);
    if (child.open) drawInside(child, mostHeat);
  }
}

function draw() {
  measure(root);
  root.place = [0, 0, ...root.extent];
  view.replaceChildren();
  drawInside(root, hottest());
}

// The camera.

function move(x, y, zoom = camera.zoom) {
  Object.assign(camera, { x, y, zoom });
  view.setAttribute("transform", `translate(${x} ${y}) scale(${zoom})`);
}

// Shows all of an item, or its top if that would take a zoom below `least`.
function frame(item, least) {
  const [x, y, width, height] = item.place;
  const [across, down] = [canvas.clientWidth, canvas.clientHeight];
  const zoom = Math.min(Math.max(Math.min(across / (width + 40), down / (height + 40)), least), 1);
  move(across / 2 - (x + width / 2) * zoom, Math.max((down - height * zoom) / 2, 10) - y * zoom, zoom);
}

function toggle(item) {
  const anchor = ([x, y, width]) => [x + width / 2, y];
  const before = anchor(item.place);
  item.open = !item.open;
  draw();
  const after = anchor(item.place);
  move(camera.x + (before[0] - after[0]) * camera.zoom, camera.y + (before[1] - after[1]) * camera.zoom);
}

// The panel.

function add(parent, tag, text) {
  const element = parent.appendChild(document.createElement(tag));
  if (text !== undefined) element.textContent = text;
  return element;
}

// Each row is a text, a detail and, for a link, an item.
function section(heading, rows) {
  if (rows.length === 0) return;
  add(panel, "h3", heading);
  for (const [text, detail, target] of rows.slice(0, MAX_ROWS)) {
    const row = add(panel, "div");
    row.className = "row";
    const name = add(row, target ? "button" : "div", text);
    if (target) name.onclick = () => reveal(target);
    add(row, "span", detail);
  }
  if (rows.length > MAX_ROWS) add(panel, "p", `and ${rows.length - MAX_ROWS} more`);
}

function showPanel() {
  panel.replaceChildren();
  const item = selected ?? root;
  add(panel, "h2", item === root ? `${root.count} nodes` : item.name ?? item.label);
  if (item === root) {
    add(panel, "p", "Click a node for its attrs, and a rounded box to unfold it. Drag to pan, and scroll to zoom.");
    const hot = items.filter((each) => each.heat > 0).sort((a, b) => b.heat - a.heat).slice(0, 12);
    section("Hottest", hot.map((each) => [each.name, percent(each.heat), each]));
    return;
  }
  add(panel, "div", item.op ?? `${item.count} nodes`);
  if (item.total > 0) add(panel, "div", percent(item.total));
  if (item.op === undefined) return;
  section("Runs in", item.group === undefined ? [] : [[item.group, item.note]]);
  section("Attrs", item.attrs);
  section("Inputs", item.inputs.map(([name, what, id]) => [name, what, items[id]]));
  section("Outputs", item.outputs.map((type, port) => [`:${port}`, type]));
  section("Read by", item.readers.map((reader) => [reader.name, reader.op, reader]));
}

function reveal(item) {
  for (let outer = item.parent; outer; outer = outer.parent) outer.open = true;
  selected = item;
  draw();
  frame(item, 0.8);
  showPanel();
}

function matches() {
  const query = search.value.trim().toLowerCase();
  const has = (text) => text.toLowerCase().includes(query);
  return items.filter((item) => item.op !== undefined &&
      (has(item.name) || has(item.op) || item.inputs.some(([name, , id]) => id === null && has(name))));
}

// Events.

let drag = null;
canvas.onpointerdown = (event) => drag = { x: event.clientX - camera.x, y: event.clientY - camera.y, far: false };
window.onpointermove = (event) => {
  if (!drag || event.buttons === 0) return;
  const [x, y] = [event.clientX - drag.x, event.clientY - drag.y];
  drag.far ||= Math.hypot(x - camera.x, y - camera.y) > 4;
  if (drag.far) move(x, y);
};
canvas.onclick = (event) => {
  const dragged = drag?.far;
  drag = null;
  if (dragged) return;
  selected = event.target.item ?? null;
  // Only its header folds an unfolded item, so that a slip between its children does not.
  const depth = event.clientY - event.target.getBoundingClientRect().top;
  selected?.inner.length && (!selected.open || depth < HEADER * camera.zoom) ? toggle(selected) : draw();
  showPanel();
};
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const zoom = Math.min(Math.max(camera.zoom * Math.exp(-event.deltaY / 500), 0.01), 3);
  const { left, top } = canvas.getBoundingClientRect();
  const [x, y, ratio] = [event.clientX - left, event.clientY - top, zoom / camera.zoom];
  move(x - (x - camera.x) * ratio, y - (y - camera.y) * ratio, zoom);
}, { passive: false });
search.oninput = () => {
  if (!search.value.trim()) return showPanel();
  const found = matches();
  panel.replaceChildren();
  add(panel, "h2", `${found.length} found`);
  section("Nodes", found.map((item) => [item.name, item.op, item]));
};
search.onkeydown = (event) => {
  const found = event.key === "Enter" ? matches() : [];
  if (found.length) reveal(found[(found.indexOf(selected) + 1) % found.length]);
};
window.onkeydown = (event) => {
  if (event.key !== "/" || event.target === search) return;
  event.preventDefault();
  search.focus();
};
coloring.onchange = draw;
document.getElementById("fit").onclick = () => frame(root, 0.01);
document.getElementById("theme").onclick = () => document.documentElement.classList.toggle("dark");
document.getElementById("fold").onclick = () => {
  for (const item of items) item.open = item === root;
  draw();
  frame(root, 0.6);
};

// Start.

for (const item of items) Object.assign(item, { inner: (item.children ?? []).map((id) => items[id]), readers: [] });
for (const item of items) item.inputs?.forEach(([, , id]) => items[id]?.readers.push(item));
prepare(root);
if (root.total > 0) coloring.add(new Option("Colour by time", "time"));
if (items.some((item) => item.group !== undefined)) coloring.add(new Option("Colour by kernel or cluster", "group"));
coloring.add(new Option("Colour by op", "op"));
document.title = document.getElementById("title").textContent = title;
document.documentElement.classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
// Unfolds for as long as one item holds most of the graph.
for (let item = root; item; item = item.inner.find((child) => child.inner.length && child.count > 0.6 * root.count)) {
  item.open = true;
}
draw();
frame(root, 0.6);
showPanel();
