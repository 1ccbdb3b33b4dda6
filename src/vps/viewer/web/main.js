"use strict";
// Starts the mode that the page's data names, and handles what all modes share.

function setSubject(text) {
  Object.assign(document.getElementById("subject"), { textContent: text, title: text });
}

function showFile(root, { story, pictures }) {
  const replay = new Replay();
  fill(root, replay.element);
  setSubject(story.sources.map(({ name }) => name).join(", "));
  replay.show({ story, pixels: new HeldPixels(pictures) });
  return replay;
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
}

function start() {
  const data = JSON.parse(document.getElementById("data").textContent);
  const root = document.getElementById("app");
  const showKeys = () => document.getElementById("keys").showModal();
  fill(
    document.getElementById("tools"),
    iconButton("keys", "Keyboard shortcuts (?)", showKeys),
    iconButton("theme", "Light or dark", toggleTheme),
  );
  const Mode = { live: Live, browse: Browser }[data.mode];
  const mode = Mode ? new Mode(root, data) : showFile(root, data);

  addEventListener(
    "keydown",
    (event) => {
      const { key, target } = event;
      if (target.matches("textarea, select, input:not([type=radio])")) {
        if (key === "Escape") target.blur();
        return;
      }
      // Some layouts type brackets with AltGr, which counts as Ctrl and Alt together.
      if (
        event.metaKey ||
        (event.ctrlKey && !event.altKey) ||
        document.querySelector("dialog[open]")
      )
        return;
      const action = { ...mode.keys, "?": showKeys }[key];
      if (!action) return;
      event.preventDefault();
      action();
    },
    true,
  );
  // A dialog's own box is covered by its content, so only its backdrop is clicked directly.
  addEventListener("click", ({ target }) => target.matches("dialog") && target.close());
  return mode;
}

const app = start();
