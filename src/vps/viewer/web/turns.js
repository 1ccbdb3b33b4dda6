"use strict";
// The search as a list of chapters: the first look, each turn, and the last words.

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
  const shrunk =
    first && sharpness(first) < 0.95 ? `, shrunk ${(1 / sharpness(first)).toFixed(1)}×` : "";
  return {
    icon: "picture",
    title: first ? "Overview" : "Picture",
    note: sizes.length > 1 ? count(sizes.length, "page") : dimensions(sizes[0]) + shrunk,
    state: overviews,
    body: () =>
      el(
        ".figures",
        {},
        overviews.map((view) => seenFigure(scene, view, "What the model saw")),
      ),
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
      looks.length > 0 &&
        el(
          ".figures",
          {},
          looks.map((view) => seenFigure(scene, view, "What the model saw")),
        ),
      outcome.reply &&
        outcome.reply !== outcome.answer &&
        folded("The whole reply", el("pre", {}, outcome.reply)),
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
      grids.length > 0 &&
        el(
          ".maps",
          {},
          grids.map((grid) => tileMap(scene, grid, grids.length > 1)),
        ),
      el(".record"),
      cropsView(scene, turn.steps),
      turn.steps.map(wordsView),
      turn.steps.some((step) => step.text) &&
        folded(
          "Calls and results",
          turn.steps.map((step) =>
            el("pre", {}, el("b", {}, `${step.tool} ${step.arguments}\n`), step.text),
          ),
        ),
    ],
  };
}

function turnHeading(story, { steps }, grids, views) {
  const tiles = grids.flatMap((grid) => grid.tiles);
  const having = (...states) => tiles.filter((tile) => states.includes(stateOf(tile))).length;
  const places = new Set(
    [...grids, ...views].map(({ region }) => placeName(story.sources, region)),
  );
  const failed = steps.filter((step) => step.failed).length;
  const reading = steps.some((step) => step.tiles.length && !step.text);
  const unread = reading ? having("unread") : having("unread", "waiting");
  const [closest] = views.toSorted((a, b) => areaOf(a.region.box) - areaOf(b.region.box));
  const titles = [
    grids.length === 1 && `Grid ${grids[0].tiles.length / grids[0].columns} × ${grids[0].columns}`,
    grids.length > 1 && `${grids.length} grids`,
    views.length > 0 && (views.length > 1 ? `${views.length} zooms` : "Zoom"),
    ...new Set(
      steps.filter((step) => !step.tiles.length && !step.views.length).map((step) => step.tool),
    ),
  ];
  const notes = [
    places.size > 1 ? count(places.size, "page") : [...places][0],
    reading && `${number(tiles.length - having("waiting"))} of ${count(tiles.length, "tile")} read`,
    !reading &&
      tiles.length > 0 &&
      `${number(having("useful"))} of ${count(tiles.length, "tile")} useful`,
    unread > 0 && `${number(unread)} not read`,
    views.length > 0 &&
      `${views.length > 1 ? "down to " : ""}${dimensions(sizeOf(closest.region.box))} pixels`,
    failed > 0 && count(failed, "failed call"),
    steps.every((step) => step.remembered) && "a repeat",
    ...new Set(steps.map((step) => step.query && `“${step.query}”`)),
  ];
  return {
    icon:
      failed === steps.length ? "warning" : grids.length ? "grid" : views.length ? "zoom" : "tool",
    title: titles.filter(Boolean).join(", "),
    note: notes.filter(Boolean).join(" · "),
  };
}

function cropsView(scene, steps) {
  const figures = steps.flatMap(({ views, shown }) => {
    const title = shown || !scene.story.outcome ? "What the model saw" : "Cut, but never shown";
    return views.map((view) => seenFigure(scene, view, title));
  });
  const regions = steps.flatMap(({ views }) => views.map(({ region }) => region));
  return figures.length > 0 && besideGold(scene, figures, regions);
}

/** A mistake, or what a tool of the user's own said. */
function wordsView({ failed, text, tiles, views }) {
  return failed ? notice(text) : !tiles.length && !views.length && el("pre", {}, text);
}
