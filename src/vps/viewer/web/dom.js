"use strict";
// Small helpers. The scripts share one scope, in the order that page.py lists them.

/** Makes "tag.class.class". Strings become text nodes: no script here ever parses markup. */
function el(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag || "div");
  if (classes.length) node.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (name === "css") for (const rule in value) node.style.setProperty(rule, value[rule]);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, ...children);
}

/** Replaces a node's children, leaving out the falsy ones. */
function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return node;
}

/** Refills a node only when `state` differs from last time, so focus and pictures stay put. */
function refill(node, state, build) {
  const mark = JSON.stringify(state);
  if (node.filledFor !== mark) fill(node, build());
  node.filledFor = mark;
}

const ICONS = {
  answer: "M4 10.5l4 4 8-9",
  back: "M12.5 4.5L7 10l5.5 5.5",
  close: "M5 5l10 10M15 5L5 15",
  fit: "M3.5 7.5v-4h4M12.5 3.5h4v4M16.5 12.5v4h-4M7.5 16.5h-4v-4",
  forward: "M7.5 4.5L13 10l-5.5 5.5",
  grid: "M3.5 3.5h13v13h-13zM3.5 10h13M10 3.5v13",
  keys: "M2.5 5.5h15v9h-15zM6 8.5h.01M10 8.5h.01M14 8.5h.01M7 11.7h6",
  marks: "M10 3l7.5 4L10 11 2.5 7zM2.5 12.5l7.5 4 7.5-4",
  minus: "M4.5 10h11",
  pause: "M7 4.5v11M13 4.5v11",
  picture: "M3 4h14v12H3zM3 13l4-4 4 4 2-2 4 4M13 7.5h.01",
  play: "M6.5 4.5v11l9-5.5z",
  plus: "M4.5 10h11M10 4.5v11",
  theme: "M16.5 11.5A6.8 6.8 0 0 1 8.5 3.5a6.8 6.8 0 1 0 8 8z",
  tool: "M7 6l-4 4 4 4M13 6l4 4-4 4",
  warning: "M10 3l7.5 13.5h-15zM10 8.5v3.5M10 14.2h.01",
  zoom: "M9 3.5a5.5 5.5 0 1 0 0 11 5.5 5.5 0 0 0 0-11zM13 13l4 4",
};

function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  svg.setAttribute("viewBox", "0 0 20 20");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon");
  path.setAttribute("d", ICONS[name]);
  return fill(svg, path);
}

function iconButton(name, label, onclick) {
  return el(
    "button.quiet",
    { type: "button", title: label, "aria-label": label, onclick },
    icon(name),
  );
}

const notice = (text) => el("p.notice", { role: "status" }, text);
const folded = (title, ...content) => el("details", {}, el("summary", {}, title), content);
const facts = (pairs) =>
  el(
    "dl.facts",
    {},
    Object.entries(pairs).map(
      ([name, value]) => value && [el("dt", {}, name), el("dd", {}, value)],
    ),
  );

const number = (value) => value.toLocaleString("en");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(100 * share)}%`;
const dimensions = (size) => size.map(number).join(" × ");
const letter = (index) => String.fromCharCode(65 + index);

// A box is [x1, y1, x2, y2] in pixels of the original; a region adds its source and page.
const sizeOf = ([x1, y1, x2, y2]) => [x2 - x1, y2 - y1];
const areaOf = (box) => sizeOf(box)[0] * sizeOf(box)[1];
const boxText = (box) => `[${box.join(", ")}]`;
const samePage = (a, b) => a?.source === b?.source && a?.page === b?.page;
const enclosing = (boxes) =>
  boxes.reduce((a, b) => [
    Math.min(a[0], b[0]),
    Math.min(a[1], b[1]),
    Math.max(a[2], b[2]),
    Math.max(a[3], b[3]),
  ]);

function overlap(a, b) {
  const box = [
    Math.max(a[0], b[0]),
    Math.max(a[1], b[1]),
    Math.min(a[2], b[2]),
    Math.min(a[3], b[3]),
  ];
  return box[0] < box[2] && box[1] < box[3] ? box : null;
}

/** Like fetch, but a refusal throws the server's own sentence, with its `status`. */
async function call(path, options) {
  const response = await fetch(path, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}
