"use strict";
// Where pixels come from: a server, or the page itself. Both kinds offer
//   ready(source)  settles when the picture can be drawn, or rejects with the reason why not
//   draw(view)     a canvas of the view: a region, scaled to a size
//   exact(view)    whether that canvas is the view as a model was sent it, or pieced together

const TILE_SIDE = 510; // 512 with a pixel of overlap on each side
const DECODED_KEPT = 64;

const viewKey = ({ region, size }) => `${region.source}/${region.page}/${region.box}/${size}`;
const sharpness = (view) => view.size[0] / sizeOf(view.region.box)[0];

function fromBase64(text) {
  const binary = atob(text);
  return new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
}

function blankCanvas([width, height]) {
  const canvas = el("canvas", { width, height });
  const context = canvas.getContext("2d");
  context.fillStyle = "#8b8d98";
  context.fillRect(0, 0, width, height);
  return canvas;
}

class ServedPixels {
  /** `keys` maps the id of each source to its key on the server. */
  constructor(keys) {
    this.keys = keys;
  }

  ready(source, signal) {
    return call(`page/pictures/${this.keys[source]}`, { signal });
  }

  async draw({ region, size }, signal) {
    const path = `page/pictures/${this.keys[region.source]}/${region.page}/${region.box}/${size}.jpg`;
    const bitmap = await createImageBitmap(await (await call(path, { signal })).blob());
    const canvas = blankCanvas(size);
    canvas.getContext("2d").drawImage(bitmap, 0, 0);
    bitmap.close();
    return canvas;
  }

  exact() {
    return true;
  }
}

class HeldPixels {
  /** `pictures` are views with their JPEGs. Any other view is pieced together from them. */
  constructor(pictures) {
    const softestFirst = pictures.toSorted((a, b) => sharpness(a.view) - sharpness(b.view));
    this.held = new Map(softestFirst.map((picture) => [viewKey(picture.view), picture]));
    this.decoded = new Map();
  }

  async ready() {}

  async draw(view) {
    const canvas = blankCanvas(view.size);
    const context = canvas.getContext("2d");
    context.imageSmoothingQuality = "high";
    for (const picture of this.#layers(view)) {
      const common = overlap(picture.view.region.box, view.region.box);
      const bitmap = await this.#decode(picture);
      context.drawImage(bitmap, ...rectangleIn(picture.view, common), ...rectangleIn(view, common));
    }
    return canvas;
  }

  exact(view) {
    return this.held.has(viewKey(view));
  }

  /** From soft to sharp, and no further than the first that covers the view sharply enough. */
  #layers(view) {
    if (this.exact(view)) return [this.held.get(viewKey(view))];
    let layers = [];
    for (const picture of this.held.values()) {
      const { region } = picture.view;
      const common = samePage(region, view.region) && overlap(region.box, view.region.box);
      if (!common) continue;
      const covers = areaOf(common) === areaOf(view.region.box);
      layers = covers ? [picture] : [...layers, picture];
      if (covers && sharpness(picture.view) >= sharpness(view)) break;
    }
    return layers;
  }

  #decode(picture) {
    const bitmap =
      this.decoded.get(picture) ?? createImageBitmap(new Blob([fromBase64(picture.jpeg)]));
    this.decoded.delete(picture);
    this.decoded.set(picture, bitmap);
    if (this.decoded.size > DECODED_KEPT) this.decoded.delete(this.decoded.keys().next().value);
    return bitmap;
  }
}

/** Where a box of the original lies in a view's own pixels, as x, y, width and height. */
function rectangleIn({ region, size }, box) {
  const [across, down] = sizeOf(region.box).map((side, axis) => size[axis] / side);
  const [width, height] = sizeOf(box);
  return [
    (box[0] - region.box[0]) * across,
    (box[1] - region.box[1]) * down,
    width * across,
    height * down,
  ];
}

/** A pyramid whose tiles are views, like every crop. */
function tileSource(place, size, draw) {
  const maxLevel = Math.ceil(Math.log2(Math.max(...size)));
  const viewOf = ({ level, x, y }) => {
    const shrink = 2 ** (maxLevel - level);
    const start = [x, y].map((index) => Math.max(0, index * TILE_SIDE - 1) * shrink);
    const end = [x, y].map((index, axis) =>
      Math.min(size[axis], ((index + 1) * TILE_SIDE + 1) * shrink),
    );
    const box = [...start, ...end];
    return { region: { ...place, box }, size: sizeOf(box).map((side) => Math.ceil(side / shrink)) };
  };
  return {
    width: size[0],
    height: size[1],
    tileSize: TILE_SIDE,
    tileOverlap: 1,
    minLevel: Math.min(maxLevel, 8),
    maxLevel,
    getTileUrl: (level, x, y) => viewKey(viewOf({ level, x, y })),
    hasTransparency: () => false,
    downloadTileAbort() {},
    downloadTileStart(job) {
      draw(viewOf(job.tile)).then(
        (canvas) => job.finish(canvas.getContext("2d"), null, "context2d"),
        (error) => job.fail(error.message, null),
      );
    },
  };
}
