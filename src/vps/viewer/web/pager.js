"use strict";
// Chooses among the pages of a document, or among several pictures.

class Pager {
  #places = [];

  constructor(onChoose) {
    this.onChoose = onChoose;
    this.select = el("select", { "aria-label": "Page", onchange: () => this.turn(0) });
    this.element = el(
      ".floating.pager",
      { hidden: true },
      iconButton("back", "Previous page ([)", () => this.turn(-1)),
      this.select,
      iconButton("forward", "Next page (])", () => this.turn(1)),
    );
  }

  show(sources, current) {
    this.#places = sources.flatMap(({ id, pages }) =>
      Object.keys(pages).map((page) => ({ source: id, page: Number(page) })),
    );
    const names = this.#places.map((place) => placeName(sources, place));
    refill(this.select, names, () => names.map((name) => el("option", {}, name)));
    this.select.selectedIndex = this.#places.findIndex((place) => samePage(place, current));
    this.element.hidden = names.length < 2;
  }

  turn(by) {
    const place = this.#places[this.select.selectedIndex + by];
    if (place) this.onChoose(place);
  }
}

/** Empty for a lone picture. */
function placeName(sources, { source, page }) {
  const { name, pages } = sources.find(({ id }) => id === source);
  const paged = Object.keys(pages).join() !== "1";
  return [sources.length > 1 && name, paged && `Page ${page}`].filter(Boolean).join(" · ");
}
