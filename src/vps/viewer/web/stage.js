"use strict";
// The picture, which OpenSeadragon pans and zooms, with the marks on a canvas above it.

const PAN_KEYS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const EASE_MILLISECONDS = 90;
const stillness = matchMedia("(prefers-reduced-motion: reduce)");

class Stage {
  onPick = () => {}; // a tile was clicked
  onMove = () => {}; // the user took over the camera
  place = null; // the source and page on show
  #marks = { grids: [], boxes: [] };
  #veils = new Map();
  #hovered = null;
  #opened = false;
  #framing = null; // what `fit` was last asked for, until the user moves away from it
  #frame = 0;
  #paintedAt = 0;

  constructor() {
    this.overlay = el("canvas.overlay");
    this.status = el(".stage-status");
    this.pager = new Pager((place) => this.open(this.pixels, this.sources, place));
    this.marksButton = iconButton("marks", "Marks (m)", () => this.toggleMarks());
    this.marksButton.ariaPressed = "true";
    const viewport = el(".viewport");
    this.element = el(
      "section.stage",
      {},
      viewport,
      this.overlay,
      this.status,
      this.pager.element,
      el(
        ".floating.camera",
        {},
        iconButton("minus", "Zoom out (−)", () => this.zoomBy(0.5)),
        iconButton("plus", "Zoom in (+)", () => this.zoomBy(2)),
        iconButton("fit", "Fit the picture (0)", () => this.fitPage()),
        this.marksButton,
      ),
    );
    this.viewer = OpenSeadragon({
      element: viewport,
      drawer: "canvas",
      showNavigationControl: false,
      keyboardNavEnabled: false, // its own keys also rotate and flip, which marks cannot follow
      gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
      animationTime: stillness.matches ? 0 : 0.7,
      zoomPerScroll: 1.35,
      maxZoomPixelRatio: 8,
      minZoomImageRatio: 0.8,
      visibilityRatio: 0.6,
      imageLoaderLimit: 5, // leaves one of a browser's six connections to the search
      timeout: 600_000, // a giant picture is decoded before its first tile
      viewportMargins: { left: 12, right: 12, top: 12, bottom: 48 },
    });
    this.#listen();
  }

  /** Shows a page of one of `sources`, unless it is on show already. */
  open(pixels, sources, { source, page }) {
    if (pixels === this.pixels && samePage(this.place, { source, page })) return;
    Object.assign(this, { pixels, sources, place: { source, page } });
    this.size = sources.find(({ id }) => id === source).pages[page];
    this.opening?.abort();
    const { signal } = (this.opening = new AbortController());
    fill(this.status, el("p.floating.waiting", {}, "Opening the picture…"));
    const drawable = pixels
      .ready(source, signal)
      .then(
        () => null,
        (error) => error,
      )
      .then((error) => {
        if (!signal.aborted) fill(this.status, error && notice(error.message));
        return !error;
      });
    const draw = async (view) =>
      (await drawable) ? pixels.draw(view, signal) : blankCanvas(view.size);
    this.#opened = false;
    this.#framing = [];
    this.#veils.clear();
    this.viewer.open(tileSource(this.place, this.size, draw));
    this.pager.show(sources, this.place);
  }

  /** Grids and boxes of all pages, from the lowest layer up. */
  mark(grids, boxes) {
    this.#marks = { grids, boxes };
    this.#repaint();
  }

  /** Moves to a box, with `room` times its size in sight, or to the whole page. */
  fit(box = null, room = 1, atOnce = false) {
    this.#framing = [box, room];
    if (!this.#opened) return;
    const { viewport } = this.viewer;
    if (!box) return void viewport.goHome(atOnce);
    const [width, height] = sizeOf(box).map((side) => Math.max(side * room, 200) / this.size[0]);
    const [x, y] = [0, 1].map((axis) => (box[axis] + box[axis + 2]) / 2 / this.size[0]);
    if (width >= 1 && height >= this.size[1] / this.size[0]) return void viewport.goHome(atOnce);
    viewport.fitBounds(
      new OpenSeadragon.Rect(x - width / 2, y - height / 2, width, height),
      atOnce,
    );
  }

  fitPage() {
    this.fit();
    this.onMove();
  }

  zoomBy(factor) {
    this.viewer.viewport.zoomBy(factor).applyConstraints();
    this.#moved();
  }

  toggleMarks() {
    this.overlay.hidden = !this.overlay.hidden;
    this.marksButton.ariaPressed = String(!this.overlay.hidden);
    this.#repaint();
  }

  /** Goes where another stage on the same page is going. */
  follow(other) {
    if (!samePage(this.place, other.place)) return;
    this.#framing = null;
    this.viewer.viewport.fitBounds(other.viewer.viewport.getBounds());
  }

  #moved() {
    this.#framing = null;
    this.onMove();
  }

  #listen() {
    const { viewer } = this;
    const reframe = () => this.#framing && this.fit(this.#framing[0], this.#framing[1], true);
    viewer.addHandler("open", () => {
      this.#opened = true;
      reframe();
    });
    viewer.addHandler("after-resize", () => queueMicrotask(reframe));
    viewer.addHandler("update-viewport", () => this.#paint());
    viewer.addHandler("canvas-click", ({ quick, position }) => {
      const tile = quick && this.#tileAt(position);
      if (tile) this.onPick(tile);
    });
    for (const name of ["canvas-drag", "canvas-scroll", "canvas-pinch", "canvas-double-click"]) {
      viewer.addHandler(name, () => queueMicrotask(() => this.#moved()));
    }
    viewer.canvas.setAttribute("role", "application");
    viewer.canvas.ariaLabel = "The picture. Arrow keys pan; plus and minus zoom.";
    viewer.canvas.addEventListener("keydown", (event) => {
      if (!PAN_KEYS[event.key] || event.altKey || event.metaKey) return;
      event.preventDefault();
      const stride = viewer.viewport.getBounds().width / 8;
      viewer.viewport
        .panBy(new OpenSeadragon.Point(...PAN_KEYS[event.key]).times(stride))
        .applyConstraints();
      this.#moved();
    });
    const hover = (tile) => {
      if (tile !== this.#hovered) this.#repaint();
      this.#hovered = tile;
      viewer.canvas.style.cursor = tile ? "pointer" : "grab";
    };
    viewer.canvas.addEventListener("pointermove", (e) =>
      hover(this.#tileAt({ x: e.offsetX, y: e.offsetY })),
    );
    viewer.canvas.addEventListener("pointerleave", () => hover(null));
  }

  #here(items) {
    return this.overlay.hidden ? [] : items.filter(({ region }) => samePage(region, this.place));
  }

  #tileAt({ x, y }) {
    if (!this.#opened) return null;
    const point = this.viewer.viewport
      .pointFromPixel(new OpenSeadragon.Point(x, y), true)
      .times(this.size[0]);
    const spot = [point.x, point.y, point.x + 0.01, point.y + 0.01];
    const grid = this.#here(this.#marks.grids).findLast(({ region }) => overlap(region.box, spot));
    return grid?.tiles.find(({ cell }) => overlap(cell, spot)) ?? null;
  }

  #repaint() {
    this.#frame ||= requestAnimationFrame(() => this.#paint());
  }

  #paint() {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    const {
      overlay,
      viewer: { viewport },
    } = this;
    const [width, height] = [overlay.clientWidth, overlay.clientHeight].map((n) =>
      Math.round(n * devicePixelRatio),
    );
    if (overlay.width !== width || overlay.height !== height)
      Object.assign(overlay, { width, height });
    const context = overlay.getContext("2d");
    context.reset();
    if (!this.#opened) return;
    context.scale(devicePixelRatio, devicePixelRatio);
    const [origin, right] = [0, 1].map((x) =>
      viewport.pixelFromPoint(new OpenSeadragon.Point(x, 0), true),
    );
    const scale = (right.x - origin.x) / this.size[0];
    const place = (box) => {
      const [x1, y1, x2, y2] = box.map((edge, i) =>
        Math.round(edge * scale + (i % 2 ? origin.y : origin.x)),
      );
      return [x1, y1, x2 - x1, y2 - y1];
    };
    const now = performance.now();
    const progress = stillness.matches
      ? 1
      : 1 - Math.exp(-Math.min(now - this.#paintedAt, 50) / EASE_MILLISECONDS);
    this.#paintedAt = now;
    const veilOf = (tile, target) => {
      const before = this.#veils.get(tile.key) ?? target;
      const veil =
        Math.abs(target - before) < 0.01 ? target : before + (target - before) * progress;
      this.#veils.set(tile.key, veil);
      if (veil !== target) this.#repaint();
      return veil;
    };
    for (const grid of this.#here(this.#marks.grids)) paintGrid(context, place, grid, veilOf);
    if (this.#hovered) stroke(context, place(this.#hovered.cell), "#ffffffd0", 1.5);
    for (const { region, ...mark } of this.#here(this.#marks.boxes)) {
      paintBox(context, place, { box: region.box, ...mark });
    }
  }
}
