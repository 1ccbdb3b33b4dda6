"use strict";
// One search on show, finished or still running: a stage, and a panel beside it.

const BEAT = 1500; // milliseconds for each chapter of a replay
const REVEALS = 16; // the stages in which a replayed grid lights up

const reveal = (node) => node.scrollIntoView({ block: "nearest" });

class Replay {
  scene = null;
  #chapters = [];
  #at = 0;
  #picked = null; // a tile's key
  #following = true; // a running search moves the camera, until the user does
  #playing = null;
  #revealed = 1; // the share of the current chapter's tiles that a replay has lit
  onMove = () => {};

  /** `head` and `foot` frame the panel. */
  constructor({ head, foot } = {}) {
    this.stage = new Stage();
    this.stage.onPick = ({ key }) => this.pick(key);
    this.stage.onMove = () => {
      this.#following = false;
      this.onMove();
    };
    this.playButton = iconButton("play", "Replay the search (p)", () => this.togglePlay());
    this.parts = {
      question: el(".question"),
      answer: el(".outcome", { "aria-live": "polite" }),
      search: el(
        ".search",
        {},
        el(
          "header",
          {},
          el("h2", {}, "Search"),
          iconButton("back", "Previous turn (,)", () => this.step(-1)),
          this.playButton,
          iconButton("forward", "Next turn (.)", () => this.step(1)),
        ),
        (this.list = el("ol.chapters")),
      ),
      bill: el(".bill"),
    };
    this.scroller = el(".panel-body", {}, Object.values(this.parts));
    this.element = el(
      ".pane",
      {},
      el(".replay", {}, head, this.stage.element, el("aside.panel", {}, this.scroller, foot)),
    );
  }

  /** Starts on another search. A story without a question is only its picture. */
  show({ story, pixels, gold }) {
    this.#pause();
    this.scene = {
      story,
      pixels,
      gold,
      pick: (key) => this.pick(key),
      goTo: (region) => this.goTo(region),
    };
    this.#chapters = [];
    this.#following = true;
    this.#picked = null;
    this.list.replaceChildren();
    for (const part of Object.values(this.parts)) part.filledFor = null;
    this.update(story);
    this.scroller.scrollTop = 0;
  }

  /** The same search, further on. */
  update(story) {
    const extent = () => `${this.#chapters.length} ${this.#chapters.at(-1)?.grids?.length}`;
    const before = extent();
    const { scene, parts } = this;
    scene.story = story;
    this.#chapters = chaptersOf(scene);
    this.#at = Math.min(this.#at, this.#chapters.length - 1);
    this.element.classList.toggle(
      "running",
      Boolean(story.question) && !story.outcome && !story.stopped,
    );
    parts.search.hidden = !story.question;
    this.playButton.disabled = !story.outcome;
    refill(parts.question, [story.question, story.outcome], () =>
      story.question ? questionView(scene) : invitation(story),
    );
    refill(parts.answer, [story.outcome, story.stopped], () =>
      story.outcome ? answerView(scene) : story.stopped && notice(story.stopped),
    );
    refill(parts.bill, story.outcome, () => story.outcome && billView(scene));
    if (this.#following && before !== extent()) this.#select(this.#chapters.length - 1);
    else this.#render();
    if (story.outcome && this.#following) this.scroller.scrollTop = 0;
  }

  step(by) {
    this.choose(Math.max(0, Math.min(this.#chapters.length - 1, this.#at + by)));
  }

  choose(index) {
    this.#pause();
    this.#following = index === this.#chapters.length - 1;
    this.#select(index);
    reveal(
      this.#following && this.scene.story.outcome ? this.parts.question : this.list.children[index],
    );
  }

  pick(key) {
    this.#pause();
    this.#following = false;
    this.#at = Number(key.split("/")[0]);
    this.#picked = key;
    this.#open(this.#tiles().find((tile) => tile.key === key).view.region);
    this.#render();
    reveal(this.list.children[this.#at].querySelector(".record"));
  }

  goTo(region) {
    this.#following = false;
    this.#open(region);
    this.stage.fit(region.box, 3);
    reveal(this.stage.element);
    this.onMove();
  }

  togglePlay() {
    if (this.#playing || !this.scene.story.outcome) return this.choose(this.#at);
    let tick = REVEALS * (this.#at === this.#chapters.length - 1 ? 0 : this.#at);
    const advance = () => {
      const [index, part] = [Math.floor(tick / REVEALS), tick++ % REVEALS];
      if (index === this.#chapters.length - 1) return this.choose(index);
      this.#revealed = Math.min(1, (1.5 * part) / REVEALS);
      if (part) return this.#mark();
      this.#select(index);
      reveal(this.list.children[index]);
    };
    this.#playing = setInterval(advance, BEAT / REVEALS);
    fill(this.playButton, icon("pause"));
    advance();
  }

  /** The actions of keys that main.js passes on. */
  get keys() {
    const { stage, scene } = this;
    if (!scene) return {};
    const [best] = evidenceBoxes(scene);
    return {
      ",": () => this.step(-1),
      ".": () => this.step(1),
      p: () => this.togglePlay(),
      e: () => best && this.goTo(best.region),
      m: () => stage.toggleMarks(),
      "+": () => stage.zoomBy(2),
      "=": () => stage.zoomBy(2),
      "-": () => stage.zoomBy(0.5),
      0: () => stage.fitPage(),
      "[": () => stage.pager.turn(-1),
      "]": () => stage.pager.turn(1),
    };
  }

  #pause() {
    clearInterval(this.#playing);
    this.#playing = null;
    this.#revealed = 1;
    fill(this.playButton, icon("play"));
  }

  #open(place) {
    this.stage.open(this.scene.pixels, this.scene.story.sources, place);
  }

  #tiles(chapter = this.#chapters[this.#at]) {
    return (chapter.grids ?? []).flatMap((grid) => grid.tiles);
  }

  #select(index) {
    const { story } = this.scene;
    const { grids = [], views = [] } = this.#chapters[index];
    const regions = [...grids, ...views].map(({ region }) => region);
    const promising = grids.find(({ tiles }) => tiles.some(({ record }) => record?.useful))?.region;
    const [{ id, pages }] = story.sources;
    const best = index === this.#chapters.length - 1 && story.outcome?.evidence[0];
    const first = story.overviews[0]?.region ?? { source: id, page: Number(Object.keys(pages)[0]) };
    const place = promising || regions[0] || best || first;
    this.#at = index;
    this.#picked = null;
    this.#open(place);
    const boxes = regions.filter((region) => samePage(region, place)).map((region) => region.box);
    this.stage.fit(boxes.length ? enclosing(boxes) : null, grids.length ? 1.3 : 2.2);
    this.#render();
  }

  #render() {
    const { list, scene } = this;
    while (list.children.length > this.#chapters.length) list.lastChild.remove();
    this.#chapters.forEach((chapter, index) => {
      const open = index === this.#at;
      const item =
        list.children[index] ??
        list.appendChild(
          el(
            "li",
            {},
            el("button.chapter", { type: "button", onclick: () => this.choose(index) }),
            el(".chapter-body"),
          ),
        );
      const [heading, body] = item.children;
      heading.ariaExpanded = String(open);
      refill(heading, [chapter.title, chapter.note], () => [
        icon(chapter.icon),
        el("b", {}, chapter.title),
        el("span", { title: chapter.note }, chapter.note),
      ]);
      refill(body, open && chapter.state, () => open && chapter.body());
      if (!open || !chapter.grids) return;
      const tiles = this.#tiles(chapter);
      const tile = tiles.find(({ key }) => key === this.#picked);
      lightTiles(body, tiles, scene.story.scored, this.#picked);
      refill(body.querySelector(".record"), tile ?? null, () => tile && tileRecord(scene, tile));
    });
    this.#mark();
  }

  /** Everything up to the current chapter; the last one shows the whole search. */
  #mark() {
    const { scene } = this;
    const ended = Boolean(scene.story.outcome) && this.#at === this.#chapters.length - 1;
    const past = this.#chapters.slice(0, this.#at + 1);
    const grids = past.flatMap(({ grids = [] }, index) =>
      grids.map((grid) => {
        const current = index === this.#at;
        const lit = current ? this.#revealed * grid.tiles.length : Infinity;
        const tiles = grid.tiles.map((tile, n) =>
          n < lit ? tile : { ...tile, record: null, error: null },
        );
        return { ...grid, tiles, current, scored: scene.story.scored };
      }),
    );
    const boxes = (past.at(-1).views ?? []).map(({ region }) => ({
      region,
      kind: "crop",
      text: "Zoom",
    }));
    for (const { key, view, record } of this.#tiles()) {
      if (key === this.#picked) boxes.push({ region: view.region, kind: "crop" });
      if (record?.bbox && record.useful && this.#revealed === 1) {
        boxes.push({ region: { ...view.region, box: record.bbox }, kind: "evidence" });
      }
    }
    this.stage.mark(grids, [...boxes, ...goldBoxes(scene), ...(ended ? evidenceBoxes(scene) : [])]);
  }
}

function invitation({ sources: [{ name, pages }] }) {
  const sizes = Object.values(pages);
  const megapixels = (sizes[0][0] * sizes[0][1]) / 1e6;
  const size = `${dimensions(sizes[0])} pixels${megapixels >= 2 ? `, ${count(Math.round(megapixels), "megapixel")}` : ""}`;
  return [
    el("h1", {}, name),
    el("p.faint", {}, sizes.length > 1 ? count(sizes.length, "page") : size),
  ];
}
