"use strict";
// Crops in the panel. `scene` is what a replay shows: its story, its pixels and any gold answer.

const PREVIEW_SIDE = 800;
const CLOSE_UP = [720, 405];
const GOLD_SHOWN = 3;

/** A view as an element that keeps its shape, with those of `boxes` that lie in it. */
function picture(scene, view, boxes = [], longestSide = Infinity) {
  const shrink = Math.max(1, ...view.size.map((side) => side / longestSide));
  const size = view.size.map((side) => Math.max(1, Math.round(side / shrink)));
  const inside = boxes.filter(
    ({ region }) => samePage(region, view.region) && overlap(region.box, view.region.box),
  );
  const frame = el(
    "span.picture",
    { css: { "--shape": view.size[0] / view.size[1] } },
    inside.map(({ region, kind }) => {
      const [left, top, width, height] = rectangleIn({ ...view, size: [100, 100] }, region.box).map(
        (n) => `${n}%`,
      );
      return el(`span.box.${kind}`, { css: { left, top, width, height } });
    }),
  );
  scene.pixels.draw({ region: view.region, size }).then(
    (canvas) => frame.prepend(canvas),
    () => frame.classList.add("missing"),
  );
  return frame;
}

/** What a model was sent. A click shows it pixel for pixel. */
function seenFigure(scene, view, title, boxes = []) {
  const gold = goldBoxes(scene);
  const text = scene.pixels.exact(view)
    ? title
    : "The same region; this file does not hold the exact crop";
  const open = () => showExactly(scene, view, text, [...boxes, ...gold]);
  return el(
    "figure.seen",
    {},
    el(
      "button",
      { type: "button", "aria-label": `${title}: show at full size`, onclick: open },
      picture(scene, view, [...boxes, ...gold], PREVIEW_SIDE),
    ),
    el("figcaption", {}, text, el("small", {}, `${dimensions(view.size)} pixels`)),
  );
}

/** A box with its surroundings. A click goes there in the picture. */
function closeUp(scene, mark, caption, others = []) {
  const { box, source, page } = mark.region;
  const whole = scene.story.sources.find(({ id }) => id === source).pages[page];
  const scale = Math.min(1.8, ...sizeOf(box).map((side, axis) => CLOSE_UP[axis] / side / 1.35));
  const sides = CLOSE_UP.map((side, axis) => Math.min(whole[axis], Math.round(side / scale)));
  const start = sides.map((side, axis) =>
    Math.max(0, Math.min(whole[axis] - side, Math.round((box[axis] + box[axis + 2] - side) / 2))),
  );
  const view = {
    region: { source, page, box: [...start, start[0] + sides[0], start[1] + sides[1]] },
    size: sides.map((side) => Math.max(1, Math.round(side * scale))),
  };
  return el(
    `figure.${mark.kind}`,
    {},
    el(
      "button",
      {
        type: "button",
        "aria-label": `Go to the ${mark.kind} box`,
        onclick: () => scene.goTo(mark.region),
      },
      picture(scene, view, [...others, mark]),
    ),
    el("figcaption", {}, caption),
  );
}

/** A task's boxes are on the first page of its picture. */
function goldBoxes({ story, gold }) {
  const [{ id, pages }] = story.sources;
  const page = Number(Object.keys(pages)[0]);
  return (gold?.boxes ?? []).map((box) => ({
    region: { source: id, page, box },
    kind: "gold",
    text: "Gold",
  }));
}

/** Figures in a row, followed by the gold boxes and how much of each `regions` hold. */
function besideGold(scene, figures, regions) {
  const gold = goldBoxes(scene)
    .slice(0, GOLD_SHOWN)
    .map((mark) => {
      const parts = regions.map(
        (region) => samePage(region, mark.region) && overlap(region.box, mark.region.box),
      );
      const share = Math.max(0, ...parts.filter(Boolean).map(areaOf)) / areaOf(mark.region.box);
      const verdict = share === 1 ? "inside" : share ? `${percent(share)} inside` : "missed";
      return closeUp(scene, mark, [
        regions.length ? `Gold box · ${verdict}` : "Gold box",
        el("small", {}, boxText(mark.region.box)),
      ]);
    });
  return figures.length + gold.length > 0 && el(".figures", {}, figures, gold);
}

function showExactly(scene, view, caption, boxes) {
  const frame = picture(scene, view, boxes);
  frame.style.width = `${view.size[0]}px`;
  const dialog = el(
    "dialog.exact",
    { "aria-label": caption, onclose: () => dialog.remove() },
    el(
      "header",
      {},
      el(
        "p",
        {},
        caption,
        el("span.faint", {}, ` · ${boxText(view.region.box)} at ${dimensions(view.size)}`),
      ),
      iconButton("close", "Close (Esc)", () => dialog.close()),
    ),
    el(".scroller", { tabindex: 0 }, frame),
  );
  document.body.append(dialog);
  dialog.showModal();
}
