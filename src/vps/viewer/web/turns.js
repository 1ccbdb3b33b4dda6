"use strict";
// The search as a list of chapters: the first look, each turn, and the last words.

const TILE_STATES = { useful: "Useful", empty: "Not useful", unread: "Not read", waiting: "Not read" };

/** Each has a heading, the grids and regions that it looked at, and a function for its body. */
function chaptersOf(scene) {
  const { story } = scene;
  const turns = story.turns.map((turn, index) => turnChapter(scene, turn, index + 1));
  return [firstChapter(scene), ...turns, ...(story.outcome ? [lastChapter(scene)] : [])];
}

function firstChapter(scene) {
  const { overviews, sources } = scene.story;
  const sizes = sources.flatMap(({ pages }) => Object.values(pages));
  const [first] = overviews;
  const shrunk = first && sharpness(first) < 0.95 ? `, shrunk ${(1 / sharpness(first)).toFixed(1)}×` : "";
  return {
    icon: "picture",
    title: first ? "Overview" : "Picture",
    note: sizes.length > 1 ? count(sizes.length, "page") : dimensions(sizes[0]) + shrunk,
    state: overviews,
    body: () => el(".figures", {}, overviews.map((view) => seenFigure(scene, view, "What the model saw"))),
  };
}

function lastChapter(scene) {
  const { outcome, last_looks: looks } = scene.story;
  const answered = outcome.status === "answered";
  return {
    icon: answered ? "answer" : "warning",
    title: answered ? "Answer" : "No answer",
    note: answered ? outcome.answer : outcome.stop.replace("_", " "),
    state: outcome,
    body: () => [
      looks.length > 0 && el(".figures", {}, looks.map((view) => seenFigure(scene, view, "What the model saw"))),
      outcome.reply && outcome.reply !== outcome.answer && folded("The whole reply", el("pre", {}, outcome.reply)),
    ],
  };
}

function turnChapter(scene, turn, index) {
  turn.grids ??= turn.steps.map((step, n) => gridsOf(step, `${index}/${n}`));
  const grids = turn.grids.flat();
  const views = turn.steps.flatMap((step) => step.views);
  return {
    ...turnHeading(scene.story, turn, grids, views),
    grids,
    views,
    state: [turn.said, turn.steps.map((step) => [step.arguments, step.text, step.tiles.length])],
    body: () => [
      turn.reasoning && folded("Reasoning", el("pre", {}, turn.reasoning)),
      turn.said && el("p.said", {}, turn.said),
      grids.length > 0 && el(".maps", {}, grids.map((grid) => tileMap(scene, grid))),
      el(".record"),
      turn.steps.map((step) => stepBody(scene, step)),
      turn.steps.some((step) => step.text) && folded("Calls and results",
        turn.steps.map((step) => el("pre", {}, el("b", {}, `${step.tool} ${step.arguments}\n`), step.text))),
    ],
  };
}

function turnHeading(story, { steps }, grids, views) {
  const tiles = grids.flatMap((grid) => grid.tiles);
  const having = (...states) => tiles.filter((tile) => states.includes(stateOf(tile))).length;
  const places = new Set([...grids, ...views].map(({ region }) => placeName(story.sources, region)));
  const failed = steps.filter((step) => step.failed).length;
  const reading = steps.some((step) => step.tiles.length && !step.text);
  const unread = reading ? having("unread") : having("unread", "waiting");
  const titles = [
    grids.length === 1 && `Grid ${grids[0].tiles.length / grids[0].columns} × ${grids[0].columns}`,
    grids.length > 1 && `${grids.length} grids`,
    views.length > 0 && (views.length > 1 ? `${views.length} zooms` : "Zoom"),
    ...new Set(steps.filter((step) => !step.tiles.length && !step.views.length).map((step) => step.tool)),
  ];
  const notes = [
    places.size > 1 ? count(places.size, "page") : [...places][0],
    reading && `${number(tiles.length - having("waiting"))} of ${count(tiles.length, "tile")} read`,
    !reading && tiles.length > 0 && `${number(having("useful"))} of ${count(tiles.length, "tile")} useful`,
    unread > 0 && `${number(unread)} not read`,
    views.length === 1 && `${dimensions(sizeOf(views[0].region.box))} pixels`,
    failed > 0 && count(failed, "failed call"),
    steps.every((step) => step.remembered) && "a repeat",
    ...new Set(steps.map((step) => step.query && `“${step.query}”`)),
  ];
  return {
    icon: failed === steps.length ? "warning" : grids.length ? "grid" : views.length ? "zoom" : "tool",
    title: titles.filter(Boolean).join(", "),
    note: notes.filter(Boolean).join(" · "),
  };
}

function stepBody(scene, step) {
  if (step.failed) return notice(step.text);
  if (!step.views.length) return !step.tiles.length && el("pre", {}, step.text);
  const title = step.shown || !scene.story.outcome ? "What the model saw" : "Cut, but never shown";
  const figures = step.views.map((view) => seenFigure(scene, view, title));
  return besideGold(scene, figures, step.views.map((view) => view.region));
}

/** A grid in small, and the way to its tiles by keyboard: one tab stop, then arrow keys. */
function tileMap(scene, { tiles, columns, region }) {
  const [width, height] = sizeOf(region.box);
  const buttons = tiles.map(({ key }, index) =>
    el("button", { type: "button", "data-key": key, tabindex: index ? -1 : 0, onclick: () => scene.pick(key) }));
  const onkeydown = (event) => {
    const [across, down] = PAN_KEYS[event.key] ?? [];
    const next = buttons[buttons.indexOf(event.target) + across + down * columns];
    if (event.key in PAN_KEYS) event.preventDefault();
    next?.focus();
    next?.click();
  };
  const shape = Math.min(8, Math.max(0.25, width / height));
  const css = { "--columns": columns, "--shape": shape, "--gap": columns > 12 ? "1px" : "3px" };
  return el(`.map${columns > 8 ? ".dense" : ""}`, { role: "group", "aria-label": "Tiles", css, onkeydown }, buttons);
}

/** Brings the buttons of a chapter's maps up to date, in place, as readers report. */
function lightTiles(body, tiles, scored, picked) {
  body.querySelectorAll(".map button").forEach((button, index) => {
    const tile = tiles[index];
    const [state, heat] = [stateOf(tile), heatOf(tile, scored)];
    button.className = state;
    button.style.setProperty("--heat", heat);
    button.textContent = state === "unread" ? "?" : heat >= 0.005 ? Math.round(100 * heat) : "";
    button.ariaLabel = `Tile ${tile.id}: ${TILE_STATES[state].toLowerCase()}`;
    button.ariaPressed = String(tile.key === picked);
  });
}

function tileRecord(scene, tile) {
  const { record, view } = tile;
  const found = record?.bbox ? [{ region: { ...view.region, box: record.bbox }, kind: "evidence" }] : [];
  const figure = seenFigure(scene, view, record ? "What the reader saw" : "The tile", found);
  return [
    el("h3", {}, `Tile ${tile.id}`, el(`span.badge.${stateOf(tile)}`, {}, TILE_STATES[stateOf(tile)])),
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
