"use strict";
// What is painted over the picture: grids that light up as readers report, and boxes.

const COLOURS = {
  useful: "#ff2d7a",
  evidence: "#ff2d7a",
  gold: "#ffc933",
  crop: "#fff",
  unread: "#ff9d2e",
};
const VEIL = { waiting: 0.72, unread: 0.6, read: 0.46, past: 0.34 };
const LEAST_BOX = 14; // screen pixels, so that a speck can still be found

function stateOf(tile) {
  if (!tile.record) return tile.error ? "unread" : "waiting";
  return tile.record.useful ? "useful" : "empty";
}

/** From 0 to 1. A writing reader's confidence in "not useful" says nothing for the tile. */
const heatOf = (tile, scored) =>
  tile.record?.useful || scored ? (tile.record?.confidence ?? 0) : 0;

/** A step's tiles as one grid for each page. Tiles overlap; their cells meet halfway. */
function gridsOf(step, stepKey) {
  const tiles = step.tiles.map((tile, index) => ({ ...tile, key: `${stepKey}/${index}` }));
  const pages = Map.groupBy(tiles, ({ view }) => `${view.region.source}/${view.region.page}`);
  return [...pages.values()].map((own) => {
    const boxes = own.map((tile) => tile.view.region.box);
    const [columns, rows] = [0, 1].map((axis) => seams(boxes, axis));
    for (const tile of own) {
      const [[x1, x2], [y1, y2]] = [columns, rows].map((spans, axis) =>
        spans.get(tile.view.region.box[axis]),
      );
      tile.cell = [x1, y1, x2, y2];
    }
    return {
      region: { ...own[0].view.region, box: enclosing(boxes) },
      columns: columns.size,
      tiles: own,
    };
  });
}

function seams(boxes, axis) {
  const spans = [...new Map(boxes.map((box) => [box[axis], box[axis + 2]]))];
  return new Map(
    spans.map(([start, end], i) => [
      start,
      [i ? (start + spans[i - 1][1]) / 2 : start, spans[i + 1] ? (end + spans[i + 1][0]) / 2 : end],
    ]),
  );
}

function shadeOf(tile, { current, scored }) {
  if (!tile.record) return VEIL[stateOf(tile)];
  if (current && tile.record.useful) return 0;
  return VEIL[current ? "read" : "past"] * (1 - heatOf(tile, scored));
}

/** `place` turns a box into x, y, width and height on the screen. `veilOf` may ease a change. */
function paintGrid(context, place, grid, veilOf) {
  context.clearRect(...place(grid.region.box)); // a finer grid overrules the one that it lies in
  const { clientWidth: across, clientHeight: down } = context.canvas;
  const visible = grid.tiles
    .map((tile) => [tile, place(tile.cell)])
    .filter(([, [x, y, w, h]]) => x + w > 0 && y + h > 0 && x < across && y < down);
  for (const [tile, [x, y, width, height]] of visible) {
    // Whoever zooms right into a tile wants to see it, so its veil lifts.
    const strength = Math.max(0, Math.min(1, 2 - Math.sqrt((width * height) / (across * down))));
    context.fillStyle = `rgb(12 13 22 / ${strength * veilOf(tile, shadeOf(tile, grid))})`;
    context.fillRect(x, y, width, height);
    if (Math.min(width, height) > 6)
      stroke(context, [x + 0.5, y + 0.5, width, height], "#ffffff50", 1);
  }
  for (const [tile, rectangle] of visible) {
    const state = stateOf(tile);
    const [x, y, width, height] = rectangle;
    if (state !== "unread" && !(state === "useful" && grid.current)) continue;
    stroke(context, rectangle, COLOURS[state], 2);
    if (width > 64 && height > 34) {
      label(
        context,
        x + 5,
        y + 5,
        tile.record ? percent(tile.record.confidence) : "not read",
        state,
      );
    }
  }
}

function paintBox(context, place, { box, kind, text }) {
  let [x, y, width, height] = place(box);
  // Outside the box, so that the line hides nothing; gold goes around the others.
  const gap = { evidence: 3, gold: 7 }[kind] ?? 0;
  const [wider, taller] = [width, height].map((side) => Math.max(0, LEAST_BOX - side) / 2 + gap);
  [x, y, width, height] = [x - wider, y - taller, width + 2 * wider, height + 2 * taller];
  stroke(
    context,
    [x, y, width, height],
    kind === "evidence" ? "#fff" : "#0c0d1699",
    kind === "evidence" ? 5 : 4,
    3,
  );
  stroke(context, [x, y, width, height], COLOURS[kind], kind === "evidence" ? 2.5 : 2, 3);
  if (text) label(context, x - 2, kind === "gold" || y < 26 ? y + height + 5 : y - 25, text, kind);
}

function stroke(context, rectangle, colour, width, radius = 0) {
  context.strokeStyle = colour;
  context.lineWidth = width;
  context.beginPath();
  context.roundRect(...rectangle, radius);
  context.stroke();
}

function label(context, x, y, text, kind) {
  context.font = "600 11.5px Inter, system-ui, sans-serif";
  const onPink = kind === "useful" || kind === "evidence";
  context.fillStyle = onPink ? "#e01563" : COLOURS[kind];
  context.beginPath();
  context.roundRect(x, y, context.measureText(text).width + 12, 20, 5);
  context.fill();
  context.fillStyle = onPink ? "#fff" : "#191a20";
  context.fillText(text, x + 6, y + 14);
}
