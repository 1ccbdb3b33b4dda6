"use strict";
// The question, the answer with its evidence, and what the search cost.

const EVIDENCE_SHOWN = 6;

/** One word for how an episode ended, which is also the class of its badge. */
function verdictOf({ status, correct }) {
  if (status !== "answered") return status;
  return correct == null ? "answered" : correct ? "right" : "wrong";
}

const badge = (word) => el(`span.badge.${word}`, {}, word[0].toUpperCase() + word.slice(1));

function evidenceBoxes({ story }) {
  const items = story.outcome?.evidence ?? [];
  return items.map(({ note, ...region }, index) => ({
    region,
    note,
    kind: "evidence",
    text: items.length > 1 ? `${index + 1}` : "Evidence",
  }));
}

function questionView({ story, gold }) {
  const right = gold?.answer?.split(",") ?? [];
  const option = (text, key) =>
    el(
      `li${key === story.outcome?.choice ? ".chosen" : ""}`,
      {},
      el("b", {}, key),
      el("span", {}, text),
      right.includes(key) && el("span.badge.golden", {}, "Gold"),
    );
  return [
    el("h1", { dir: "auto" }, story.question),
    story.options.length > 0 &&
      el(
        "ol.options",
        {},
        story.options.map((text, i) => option(text, letter(i))),
      ),
  ];
}

function answerView(scene) {
  const { story, gold } = scene;
  const { status, answer, choice, reason } = story.outcome;
  const marks = evidenceBoxes(scene);
  const verdict = verdictOf({ status, correct: gold?.correct });
  const figures = marks.slice(0, EVIDENCE_SHOWN).map((mark) => {
    const where = placeName(story.sources, mark.region);
    const words = [marks.length > 1 && mark.text, where, mark.note].filter(Boolean).join(" · ");
    return closeUp(scene, mark, [words, el("small", {}, boxText(mark.region.box))]);
  });
  const text = status === "answered" ? [choice, answer].filter(Boolean).join(". ") : "No answer";
  return [
    el(
      ".verdict",
      {},
      el(`p.answer${text.length > 60 ? ".long" : ""}`, { dir: "auto" }, text),
      verdict !== "answered" && badge(verdict),
    ),
    gold?.answer && !story.options.length && facts({ "Gold answer": gold.answer }),
    reason && notice(reason),
    status === "answered" &&
      !marks.length &&
      notice("Nothing was found: this answer rests on no evidence in the picture."),
    story.unread_tiles > 0 && notice(`${count(story.unread_tiles, "tile")} could not be read.`),
    story.unseen_pages > 0 &&
      status === "answered" &&
      notice(`The search left ${count(story.unseen_pages, "page")} unseen.`),
    besideGold(
      scene,
      figures,
      marks.map((mark) => mark.region),
    ),
    marks.length > EVIDENCE_SHOWN &&
      el("p.faint", {}, `${number(marks.length - EVIDENCE_SHOWN)} more are marked in the picture.`),
  ];
}

function billView(scene) {
  const { story } = scene;
  const role = (name) => {
    const { calls, input_tokens: read, output_tokens: written } = story.usage[name];
    const used = `${count(calls, "call")}, ${count(read + written, "token")}`;
    return calls > 0 && [story.models[name], el("span.faint", {}, used)];
  };
  const transcript = folded("The main model’s transcript", el(".transcript"));
  transcript.ontoggle = () =>
    refill(transcript.lastChild, true, () =>
      story.transcript.map(({ role, parts }) =>
        el(
          "section",
          {},
          el("h3", {}, role),
          parts.map((part) =>
            typeof part === "string"
              ? el("pre", {}, part)
              : seenFigure(scene, part, "What the model saw"),
          ),
        ),
      ),
    );
  return [
    facts({
      Model: role("main"),
      Reader: role("reader"),
      Strategy: story.strategy,
      Time: `${story.seconds.toFixed(1)} s`,
      Cost: story.cost?.toFixed(4),
    }),
    story.transcript.length > 0 && transcript,
  ];
}
