"use strict";
// The page of `vps view`: a list of questions to filter, and the chosen one from each run.

const ROWS_AT_A_TIME = 200;

const isRight = (side) => side.correct === true;
const isWrong = (side) => verdictOf(side) === "wrong";
const isUnfinished = (side) => side.status !== "answered";

/** Two scored runs differ where just one is right; others, where their answers do. */
function differ([a, b]) {
  if (a.correct !== null && b.correct !== null) return a.correct !== b.correct;
  return a.answer?.trim().toLowerCase() !== b.answer?.trim().toLowerCase();
}

function filtersFor(paired, scored) {
  const unfinished = { Unfinished: (sides) => sides.some(isUnfinished) };
  const wrong = { Wrong: (sides) => sides.some(isWrong) };
  if (!paired) return { All: () => true, ...(scored && wrong), ...unfinished };
  const byScore = {
    "Only A right": ([a, b]) => isRight(a) && !isRight(b),
    "Only B right": ([a, b]) => isRight(b) && !isRight(a),
    "Neither right": (sides) => !sides.some(isRight),
  };
  return { Differ: differ, ...(scored && byScore), ...unfinished, All: () => true };
}

class Browser {
  #matches = [];
  #chosen = null;
  #loading = null;

  constructor(root, { runs, rows }) {
    const paired = runs.length > 1;
    this.rows = rows.map((row, index) => ({ ...row, index }));
    this.replicated = rows.some((row) => row.replicate > 1);
    this.replays = runs.map(
      ({ name }, index) =>
        new Replay({
          head: paired && el("h2.side", {}, el("b", {}, letter(index)), name),
        }),
    );
    for (const replay of this.replays) {
      replay.element.addEventListener("pointerdown", () => (this.active = replay), true);
      replay.element.addEventListener("focusin", () => (this.active = replay));
      replay.onMove = () =>
        this.replays.find((other) => other !== replay)?.stage.follow(replay.stage);
    }
    [this.active] = this.replays;
    this.problem = el(".problem");
    const listed = !runs.every((run) => run.is_trace);
    const sidebar = this.#sidebar(runs, paired);
    fill(
      root,
      listed && sidebar,
      el(
        ".panes",
        {},
        this.problem,
        this.replays.map(({ element }) => element),
      ),
    );
    setSubject(runs.map(({ name }) => name).join(" and "));
    this.#filter();
    const follow = () =>
      this.choose(
        this.rows.find((row) => this.#address(row) === location.hash) ??
          this.#matches[0] ??
          this.rows[0],
      );
    addEventListener("hashchange", follow);
    follow();
  }

  get keys() {
    const move = (by) => {
      const row = this.#matches[this.#matches.indexOf(this.#chosen) + by];
      if (row) this.choose(row);
    };
    return {
      ...this.active.keys,
      j: () => move(1),
      k: () => move(-1),
      "/": () => this.form.elements.words.focus(),
    };
  }

  async choose(row) {
    this.#chosen = row;
    history.replaceState(null, "", this.#address(row));
    this.#extend(this.#matches.indexOf(row) + 1);
    this.#highlight()?.scrollIntoView({ block: "nearest" });
    this.#loading?.abort();
    const { signal } = (this.#loading = new AbortController());
    let problem = null;
    try {
      const sides = await (await call(`page/rows/${row.index}`, { signal })).json();
      sides.forEach(({ story, keys, gold }, index) =>
        this.replays[index].show({ story, gold, pixels: new ServedPixels(keys) }),
      );
    } catch (error) {
      if (signal.aborted) return;
      problem = notice(error.message);
    }
    fill(this.problem, problem);
  }

  #address({ id, replicate }) {
    return `#${encodeURIComponent(id)}/${replicate}`;
  }

  #sidebar(runs, paired) {
    const { rows } = this;
    const scored = runs.every((_, index) =>
      rows.some(({ sides }) => sides[index].correct !== null),
    );
    const categories = [...new Set(rows.map((row) => row.category).filter(Boolean))].sort();
    this.filters = filtersFor(paired, scored);
    this.form = el(
      "form.filters",
      { oninput: () => this.#filter(true), onsubmit: (event) => event.preventDefault() },
      el("input", {
        type: "search",
        name: "words",
        placeholder: "Filter by id, question or answer",
        "aria-label": "Filter",
      }),
      el(
        "select",
        { name: "category", "aria-label": "Category", hidden: !categories.length },
        el("option", { value: "" }, "All categories"),
        categories.map((name) => el("option", { value: name }, name)),
      ),
      el(
        ".chips",
        { role: "radiogroup", "aria-label": "Show" },
        Object.keys(this.filters).map((name, index) =>
          el(
            "label",
            {},
            el("input", { type: "radio", name: "show", value: name, checked: !index }),
            name,
            el("small"),
          ),
        ),
      ),
    );
    this.list = el("ol.rows", {
      onscroll: ({ target }) => {
        if (target.scrollTop + 2 * target.clientHeight > target.scrollHeight)
          this.#extend(target.children.length + 1);
      },
    });
    const score = (run, index) => {
      const right = rows.filter(({ sides }) => isRight(sides[index])).length;
      const unscored = rows.filter(({ sides }) => sides[index].correct === null).length;
      return el(
        "p.score",
        {},
        paired && el("span.letter", {}, letter(index)),
        !unscored && el("b", {}, `${((100 * right) / rows.length).toFixed(1)}%`),
        `${number(right)} of ${number(rows.length)} right`,
        unscored > 0 && `, ${number(unscored)} not judged yet`,
      );
    };
    const cautions = runs.map(({ name, missing, unpaired }) => [
      missing > 0 && notice(`${name} lacks ${count(missing, "planned episode")}.`),
      unpaired > 0 && notice(`Left out, as only ${name} has them: ${count(unpaired, "episode")}.`),
    ]);
    return el(
      "nav.sidebar",
      { "aria-label": "Questions" },
      el(
        "header",
        {},
        scored ? runs.map(score) : el("p.score", {}, count(rows.length, "episode")),
        cautions,
        this.form,
      ),
      this.list,
    );
  }

  #filter(andChoose = false) {
    const { words, category, show } = this.form.elements;
    const sought = words.value.trim().toLowerCase();
    const holds = (text) => text?.toLowerCase().includes(sought);
    const rows = this.rows.filter(
      (row) =>
        (!category.value || row.category === category.value) &&
        [row.id, row.question, ...row.sides.map((side) => side.answer)].some(holds),
    );
    const passing = (name) => rows.filter((row) => this.filters[name](row.sides));
    for (const radio of show)
      radio.parentNode.lastChild.textContent = number(passing(radio.value).length);
    this.#matches = passing(show.value);
    fill(this.list).scrollTop = 0;
    this.#extend(1);
    if (andChoose && this.#matches.length && !this.#matches.includes(this.#chosen))
      this.choose(this.#matches[0]);
    this.#highlight();
  }

  /** Lists at least `length` rows. A run may have far more than a page should hold. */
  #extend(length) {
    const listed = this.list.children.length;
    if (listed >= length) return;
    for (const row of this.#matches.slice(listed, length + ROWS_AT_A_TIME)) {
      const name = [row.id, this.replicated && `replicate ${row.replicate}`, row.category];
      this.list.append(
        el(
          "li",
          {},
          el(
            "button",
            { type: "button", onclick: () => this.choose(row) },
            el("span.name", {}, name.filter(Boolean).join(" · ")),
            el(
              "span.verdicts",
              {},
              row.sides.map((side) => badge(verdictOf(side))),
            ),
            el("span.asked", { dir: "auto" }, row.question),
          ),
        ),
      );
    }
  }

  /** The chosen row is the list's only tab stop; j and k move it. */
  #highlight() {
    const at = this.#matches.indexOf(this.#chosen);
    const buttons = [...this.list.querySelectorAll("button")];
    buttons.forEach((button, index) => {
      button.ariaCurrent = String(index === at);
      button.tabIndex = index === Math.max(0, at) ? 0 : -1;
    });
    if (this.list.contains(document.activeElement)) buttons[at]?.focus();
    return buttons[at];
  }
}
