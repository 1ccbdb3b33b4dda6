"use strict";
// Tiles in the panel: a map of each grid, and the record of the chosen tile.

const TILE_STATES = {
  useful: "Useful",
  empty: "Not useful",
  unread: "Not read",
  waiting: "Not read",
};

/** A grid in small, and the way to its tiles by keyboard: one tab stop, then arrow keys. */
function tileMap(scene, { tiles, columns, region }, small) {
  const [width, height] = sizeOf(region.box);
  const buttons = tiles.map(({ key }, index) =>
    el("button", { type: "button", tabindex: index ? -1 : 0, onclick: () => scene.pick(key) }),
  );
  const onkeydown = (event) => {
    const [across, down] = PAN_KEYS[event.key] ?? [];
    const next = buttons[buttons.indexOf(event.target) + across + down * columns];
    if (event.key in PAN_KEYS) event.preventDefault();
    next?.focus();
    next?.click();
  };
  const shape = Math.min(8, Math.max(0.25, width / height));
  const css = { "--columns": columns, "--shape": shape, "--cell": small ? "26px" : "54px" };
  const page = small && placeName(scene.story.sources, region);
  return el(
    "figure",
    { css },
    el(
      `.map${columns > 12 ? ".dense" : ""}`,
      { role: "group", "aria-label": "Tiles", onkeydown },
      buttons,
    ),
    page && el("figcaption.faint", {}, page),
  );
}

/** Brings the buttons of a chapter's maps up to date, in place, as readers report. */
function lightTiles(body, tiles, scored, picked) {
  body.querySelectorAll(".map button").forEach((button, index) => {
    const tile = tiles[index];
    const [state, heat] = [stateOf(tile), heatOf(tile, scored)];
    button.className = state;
    button.style.setProperty("--heat", heat);
    button.textContent = state === "unread" ? "?" : heat >= 0.05 ? Math.round(100 * heat) : "";
    button.ariaLabel = `Tile ${tile.id}: ${TILE_STATES[state].toLowerCase()}`;
    button.ariaPressed = String(tile.key === picked);
  });
}

function tileRecord(scene, tile) {
  const { record, view } = tile;
  const found = record?.bbox
    ? [{ region: { ...view.region, box: record.bbox }, kind: "evidence" }]
    : [];
  const figure = seenFigure(scene, view, record ? "What the reader saw" : "The tile", found);
  return [
    el(
      "h3",
      {},
      `Tile ${tile.id}`,
      el(`span.badge.${stateOf(tile)}`, {}, TILE_STATES[stateOf(tile)]),
    ),
    tile.error && notice(tile.error),
    besideGold(scene, [figure], [view.region]),
    facts({
      [scene.story.scored ? "Asked for" : "Evidence"]: record?.evidence,
      Candidate: record?.candidate_answer,
      Confidence: record && percent(record.confidence),
      Priority: record && `${record.priority} of 3`,
      Box: record?.bbox && el("code", {}, boxText(record.bbox)),
      Region: el("code", {}, boxText(view.region.box)),
    }),
  ];
}
