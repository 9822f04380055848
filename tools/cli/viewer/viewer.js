// Draws the views that page.cc describes. Users' text only ever goes into textContent.
"use strict";

const parsed = (id) => JSON.parse(document.getElementById(id).textContent);
const { title, note, views, kernels, paints } = parsed("data");
const [canvas, view, panel, search, coloring, slider, storedButton] =
    ["canvas", "view", "panel", "search", "coloring", "slider", "stored"].map((id) => document.getElementById(id));
const MARGIN = 12;  // Round an unfolded item's children, in pixels.
const HEADER = 28;
const DOT = 4;
const LETTER = 7.3;
const MAX_ROWS = 200;
const MOST_FIRST_BOXES = 60;
const LEAST_FIRST_ZOOM = 0.7;
const camera = { x: 0, y: 0, zoom: 1 };
let shown = null;  // These three are of the view that is drawn.
let items = [];
let root = null;
let selected = null;
let wanted = null;  // The item that was last chosen, which may be of another view.

// By origin: the kernels that compute it, its share of the time, and what its colour stands for.
const facts = new Map();
function factsOf(origin) {
  if (!facts.has(origin)) facts.set(origin, { kernels: [], heat: 0, work: -1 });
  return facts.get(origin);
}
for (const kernel of kernels) {
  for (const [origin, share] of kernel.nodes) {
    const known = factsOf(origin);
    known.kernels.push(kernel);
    known.heat += share * kernel.share;
    if (share > known.work) Object.assign(known, { work: share, group: kernel.name });
  }
}
for (const [origin, group, paint] of paints) Object.assign(factsOf(origin), { group, paint });

// Gives each item the ops and the origins of its subtree.
function prepare(item) {
  item.ops = item.op === undefined ? [] : [item];
  for (const child of item.all) {
    child.parent = item;
    item.ops = item.ops.concat(prepare(child));
  }
  item.origins = new Set(item.ops.filter((op) => !op.port).map((op) => op.origin));
  const known = [...item.origins].map((origin) => facts.get(origin)).filter(Boolean);
  const groups = new Set(known.map((each) => each.group));
  item.total = known.reduce((sum, each) => sum + each.heat, 0);
  if (groups.size === 1) [item.only] = groups;
  return item.ops;
}

// `inner` is what an item draws inside itself: of a repeated block, only one copy.
function load(index) {
  const all = parsed("view" + index);
  for (const item of all) {
    item.all = (item.children ?? item.copies ?? []).map((id) => all[id]);
    Object.assign(item, { inner: item.copies ? [item.all[0]] : item.all, readers: [] });
    item.origin ??= item.name;
  }
  for (const item of all) item.inputs?.forEach(([, , id]) => all[id]?.readers.push(item));
  prepare(all[0]);
  return all;
}

// A repeated block's frame and its copy fold as one.
function setOpen(item, open) {
  item.open = open && (item.inner.length > 0 || item === root);
  if (item.copies) item.inner[0].open = open && item.inner[0].inner.length > 0;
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

const hottest = () => root.inner.reduce((most, item) => Math.max(most, item.total), 0);
const percent = (share) => (100 * share).toFixed(1) + "% of the time";

// Hue and saturation, or nothing.
function tintOf(item, mostHeat) {
  if (coloring.value === "time") {
    const heat = Math.min(Math.sqrt(item.total / mostHeat), 1);
    return item.total > 0 ? [55 - 55 * heat, 35 + 65 * heat] : null;
  }
  // A small layer has the colour of its first op.
  const first = item.ops.length <= 3 && !item.open && !item.ops[0]?.port ? item.ops[0]?.op : undefined;
  const key = coloring.value === "op" ? first : item.only;
  return key === undefined ? null : [hueOf(key), 55];
}

const isPort = (item) => item.ops.length > 0 && item.ops.every((op) => op.port);
const radiusOf = (item) => isPort(item) && !item.open ? 20 : item.inner.length ? 10 : 4;

function drawBox(item, mostHeat) {
  const [x, y, width, height] = item.place;
  const count = item.copies ? `${item.all.length} \u00d7 ` : "";
  if (count) shape("rect", { x: x + 4, y: y + 4, width, height, rx: 10, class: "stack" });
  const box = shape("rect", { x, y, width, height, rx: radiusOf(item), class: "box" });
  box.item = item;
  box.classList.toggle("open", Boolean(item.open));
  box.classList.toggle("port", isPort(item));
  box.classList.toggle("repeat", Boolean(count));
  box.classList.toggle("selected", item === selected);
  const tint = tintOf(item, mostHeat);
  if (tint) {
    box.classList.add("tinted");
    box.style.setProperty("--hue", tint[0]);
    box.style.setProperty("--depth", tint[1] + "%");
  }
  if (item.open) {
    const text = count ? count + "in a row" : item.label;
    shape("text", { x: x + 12, y: y + 18, class: "start" }, "\u2212 " + clipped(text, width - 12));
    return;
  }
  const detail = (item.inner.length ? "+ " : "") + item.detail;
  shape("text", { x: x + width / 2, y: y + 17 }, count + clipped(item.label, width - count.length * LETTER));
  shape("text", { x: x + width / 2, y: y + 32, class: "detail" }, clipped(detail, width * 1.15));
}

// Of several edges that leave one item with one shape, only the first is labelled. An entry's have
// their label outside the box.
function drawRoute(route, nodes, toPage, labelled) {
  const points = [];
  for (let i = 0; i < route.points.length; i += 2) points.push(toPage(route.points[i], route.points[i + 1]));
  const ends = [nodes[route.from], nodes[route.to]];
  // A box may be smaller than its stretched band, so an edge is drawn on to its rim.
  const [start, end] = [points[0], points.at(-1)].map(([x, y], i) => {
    const [left, top, width, height] = ends[i].place;
    return [Math.min(Math.max(x, left), left + width), Math.min(Math.max(y, top), top + height)];
  });
  const reach = Math.hypot(end[0] - points.at(-1)[0], end[1] - points.at(-1)[1]) > 3 ? `L${end}` : "";
  const edge = shape("path", { d: `M${start}L${points[0]}C${points.slice(1).join(" ")}${reach}`, class: "edge" });
  edge.classList.toggle("control", !route.label);
  edge.classList.toggle("touched", ends.includes(selected));
  if (ends[0].box && route.label && route.label !== "[*]" && !labelled.has(route.from + route.label)) {
    labelled.add(route.from + route.label);
    const [x, y] = points[Math.min(1, points.length - 1)];
    shape("text", { x: x + 5, y: y + 6, class: "detail start" }, route.label);
  }
}

// A dot that stands, inside a box, for a value from outside it.
function drawEntry([x, y], source) {
  const dot = shape("circle", { cx: x, cy: y, r: DOT, class: "entry" });
  dot.appendChild(document.createElementNS(canvas.namespaceURI, "title")).textContent = source.name;
  return { place: [x - DOT, y - DOT, 2 * DOT, 2 * DOT] };
}

function drawInside(item, mostHeat) {
  const toPage = (x, y) => [item.place[0] + item.indent + item.maps[0](x), item.place[1] + HEADER + item.maps[1](y)];
  for (const child of item.inner) {
    const [x, y, width, height] = child.box;
    const [low, high] = [toPage(x - width / 2, y - height / 2), toPage(x + width / 2, y + height / 2)];
    child.place = [...[0, 1].map((axis) => (low[axis] + high[axis] - child.extent[axis]) / 2), ...child.extent];
  }
  const nodes = [...item.inner, ...(item.entries ?? []).map(([x, y, source]) => drawEntry(toPage(x, y), items[source]))];
  const labelled = new Set();
  for (const route of item.routes ?? []) drawRoute(route, nodes, toPage, labelled);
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

const zoomToFit = ([width, height]) => Math.min(canvas.clientWidth / (width + 20), canvas.clientHeight / (height + 20));

// Shows all of an item, or its top if that would take a zoom below `least`.
function frame(item, least) {
  const [x, y, width, height] = item.place;
  const [across, down] = [canvas.clientWidth, canvas.clientHeight];
  const zoom = Math.min(Math.max(zoomToFit([width, height]), least), 1);
  move(across / 2 - (x + width / 2) * zoom, Math.max((down - height * zoom) / 2, 10) - y * zoom, zoom);
}

function toggle(item) {
  if (item.open && item.parent.copies) item = item.parent;
  const anchor = ([x, y, width]) => [x + width / 2, y];
  const before = anchor(item.place);
  setOpen(item, !item.open);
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
    if (target) name.onclick = () => choose(target);
    add(row, "span", detail);
  }
  if (rows.length > MAX_ROWS) add(panel, "p", `and ${rows.length - MAX_ROWS} more`);
}

function showKernels(item) {
  const known = [...item.origins].map((origin) => facts.get(origin)).filter(Boolean);
  section("Runs in", item.op && known[0]?.paint ? [[known[0].group, known[0].paint]] : []);
  const own = kernels.filter((kernel) => kernel.nodes.some(([origin]) => item.origins.has(origin)));
  if (own.length === 0 && kernels.length > 0 && item.origins.size > 0) {
    section("Kernels", [["None of its own", "It was folded into weights or into another op, or it only renames its input."]]);
  }
  if (own.length > 0) add(panel, "h3", "Kernels");
  for (const kernel of own.slice(0, MAX_ROWS)) {
    const row = add(panel, "details");
    Object.assign(row, { className: "row", open: own.length === 1 });
    add(row, "summary", `${kernel.name}: ${kernel.kind}` + (kernel.share > 0 ? `, ${percent(kernel.share)}` : ""));
    add(row, "span", `It computes ${kernel.nodes.length} of the model's nodes.`);
    if (kernel.boundary) add(row, "span", "Its fusion ends because " + kernel.boundary + ".");
    add(row, "pre", kernel.plan);
  }
}

function showOverview() {
  add(panel, "h2", `${root.ops.filter((op) => !op.port).length} ${shown === views[0] && !shown.stored ? "ops" : "nodes"}`);
  add(panel, "p", "Click a box for its shapes, weights and kernels. One with a + unfolds. Drag to pan, and scroll to zoom.");
  for (const [heading, port] of [["Inputs", "input"], ["Outputs", "output"]]) {
    section(heading, root.ops.filter((op) => op.port === port).map((op) => [op.name, op.detail, op]));
  }
  const hot = root.ops.filter((op) => op.total > 0 && !op.inner.length).sort((a, b) => b.total - a.total);
  section("Hottest", hot.slice(0, 12).map((op) => [op.name, percent(op.total), op]));
  if (note) add(panel, "p", note);
}

function showPanel() {
  panel.replaceChildren();
  if (wanted && !selected) add(panel, "p", `${wanted.name ?? wanted.label} is not in this graph.`);
  const item = selected;
  if (!item) return showOverview();
  add(panel, "h2", item.name ?? item.label);
  add(panel, "div", item.op ?? item.detail);
  if (item.total > 0) add(panel, "div", percent(item.total));
  // Of a box, only what crosses its rim.
  const inside = new Set(item.op === undefined ? item.ops : [item]);
  const rows = (key) => [...inside].flatMap((op) => op[key] ?? []);
  const inputs = rows("inputs").filter(([, , id]) => item.op !== undefined || (id !== null && !inside.has(items[id])));
  const outsiders = (op) => op.readers.filter((reader) => !inside.has(reader));
  const leaving = [...inside].filter((op) => op === item || outsiders(op).length > 0);
  section("Copies", item.copies ? item.all.map((copy) => [copy.label, copy.total > 0 ? percent(copy.total) : "", copy]) : []);
  section("Attrs", item.attrs ?? []);
  section("Inputs", [...new Map(inputs.map(([name, what, id]) => [name, [name, what, items[id]]])).values()]);
  section("Outputs", leaving.flatMap((op) => (op.outputs ?? []).map((type) => [type, ""])));
  section("Weights", item.copies ? [] : rows("weights"));
  showKernels(item);
  section("Read by", [...new Set(leaving.flatMap(outsiders))].map((reader) => [reader.name, reader.op, reader]));
}

function reveal(item) {
  for (let inner = item; inner.parent; inner = inner.parent) {
    inner.parent.open = true;
    if (inner.parent.copies) inner.parent.inner = [inner];
  }
  selected = item;
  draw();
  frame(item, 0.8);
  showPanel();
}

function choose(item) {
  wanted = item;
  reveal(item);
}

// Views.

// Unfolds repeated blocks, and then the largest boxes, for as long as the whole can still be read.
function unfoldWhatFits() {
  const drawn = (item) => item.open ? item.inner.flatMap((child) => [child, ...drawn(child)]) : [];
  for (const item of items) item.open = item === root;
  const weight = (item) => item.ops.length * (item.copies ? 100 : 1);
  const tried = new Set();
  for (;;) {
    // A box of a few ops is one layer, and says what they are.
    const closed = drawn(root).filter((item) => item.inner.length && !item.open && !tried.has(item) && !isPort(item) &&
        item.inner.some((child) => child.ops.length > 1) && item.ops.length > 3 * (item.copies?.length ?? 1));
    if (closed.length === 0) return;
    const largest = closed.reduce((best, item) => weight(item) > weight(best) ? item : best);
    tried.add(largest);
    setOpen(largest, true);
    measure(root);
    const isMostOfIt = !largest.copies && largest.ops.length > 0.8 * root.ops.length;
    if (drawn(root).length > MOST_FIRST_BOXES || (zoomToFit(root.extent) < LEAST_FIRST_ZOOM && !isMostOfIt)) {
      setOpen(largest, false);
    }
  }
}

// The smallest item of this view that holds what is left of another view's item.
function counterpart(other) {
  if (items.includes(other)) return other;
  const ops = root.ops.filter((op) => other.port ? op.port === other.port && op.name === other.name : other.origins.has(op.origin));
  let item = ops[0];
  while (item && !ops.every((op) => item.ops.includes(op))) item = item.parent;
  return item === root ? ops[0] : item;
}

function show(index) {
  shown = views[index];
  const isNew = !shown.items;
  items = shown.items ??= load(index);
  [root] = items;
  if (isNew) unfoldWhatFits();
  document.getElementById("stage").textContent = shown.name;
  storedButton.setAttribute("aria-pressed", shown.stored);
  selected = wanted && counterpart(wanted);
  if (selected) return reveal(selected);
  draw();
  frame(root, shown.stored ? 0.6 : 0.01);
  showPanel();
}

function matches() {
  const query = search.value.trim().toLowerCase();
  const has = (text) => text.toLowerCase().includes(query);
  return root.ops.filter((item) => has(item.name) || has(item.op) || item.weights?.some(([name]) => has(name)) ||
      item.inputs?.some(([name, , id]) => id === null && has(name)));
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
  wanted = selected = event.target.item ?? null;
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
  if (found.length) choose(found[(found.indexOf(selected) + 1) % found.length]);
};
window.onkeydown = (event) => {
  if (event.key !== "/" || event.target === search) return;
  event.preventDefault();
  search.focus();
};
coloring.onchange = draw;
slider.oninput = () => show(Number(slider.value));
storedButton.onclick = () => show(shown.stored ? Number(slider.value) : views.length - 1);
document.getElementById("fit").onclick = () => frame(root, 0.01);
document.getElementById("theme").onclick = () => document.documentElement.classList.toggle("dark");
document.getElementById("fold").onclick = () => {
  for (const item of items) item.open = item === root;
  draw();
  frame(root, 0.6);
};

// Start.

const byGroup = new Option("Colour by kernel or cluster", "group");
if (kernels.some((kernel) => kernel.share > 0)) coloring.add(new Option("Colour by time", "time"));
if (paints.length > 0) coloring.add(byGroup);
coloring.add(new Option("Colour by op", "op"));
if (facts.size > 0 && paints.length === 0) coloring.add(byGroup);
document.title = document.getElementById("title").textContent = title;
document.documentElement.classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
// The graph as stored is the last view.
slider.max = views.length - 2;
slider.hidden = views.length < 3;
storedButton.hidden = document.getElementById("stage").hidden = views.length < 2;
show(0);
