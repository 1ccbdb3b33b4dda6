"use strict";
// The page of `vps serve`: take a picture, ask about it, and follow the search.

const RENEW_MILLISECONDS = 300_000;

class Live {
  #file = null;
  #held = null; // the server's key for the file, and its source
  #uploading = null;
  #asking = null;

  constructor(root, { model, most_bytes: mostBytes }) {
    Object.assign(this, { model, mostBytes });
    const chooser = el("input", {
      type: "file",
      hidden: true,
      onchange: () => {
        if (chooser.files[0]) this.take(chooser.files[0]);
        chooser.value = "";
      },
    });
    this.another = el(
      "button.plain",
      { type: "button", hidden: true, onclick: () => chooser.click() },
      "New picture",
    );
    document.getElementById("tools").prepend(this.another);
    this.progress = el(".progress", { "aria-live": "polite" });
    this.welcome = el(
      "section.welcome",
      {},
      el(
        ".drop",
        {},
        el(
          ".emblem",
          { "aria-hidden": "true" },
          Array.from({ length: 24 }, () => el("i")),
        ),
        el("h1", {}, "Ask about any detail of a large picture"),
        el("p.faint", {}, "Drop or paste a photo, a scan or a PDF, and watch the model search it."),
        el(
          ".actions",
          {},
          el("button.primary", { type: "button", onclick: () => chooser.click() }, "Choose a file"),
          el("button.plain", { type: "button", onclick: () => this.#demo() }, "Try the demo scene"),
        ),
        this.progress,
      ),
    );
    this.replay = new Replay({ foot: this.#composer() });
    this.replay.element.hidden = true;
    fill(root, chooser, this.welcome, this.replay.element);
    setSubject(model);
    this.#listen(root);
  }

  get keys() {
    return { ...this.replay.keys, "/": () => this.question.focus() };
  }

  async take(file) {
    this.#asking?.abort();
    this.#uploading?.abort();
    this.#discard();
    this.#file = file;
    this.#showPicture(false);
    try {
      await this.#upload();
    } catch (error) {
      if (error.name !== "AbortError") fill(this.progress, notice(error.message));
      return;
    }
    this.#showPicture(true);
    this.replay.show({ story: this.#blankStory(), pixels: this.pixels });
    this.question.focus();
  }

  async ask() {
    const question = this.question.value.trim();
    const options = this.choices.value
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean);
    if (!question) return this.question.focus();
    const asking = (this.#asking = new AbortController());
    const [file, body] = [this.#file, JSON.stringify({ question, options })];
    const headers = { "content-type": "application/json" };
    const send = () =>
      call(`page/pictures/${this.#held.key}/questions`, {
        method: "POST",
        headers,
        body,
        signal: asking.signal,
      });
    let story = { ...this.#blankStory(), question, options };
    this.submit.textContent = "Stop";
    this.replay.show({ story, pixels: this.pixels });
    try {
      const response = await send().catch(async (error) => {
        if (error.status !== 404) throw error;
        await this.#upload(); // the server has let go of the picture
        this.replay.show({ story, pixels: this.pixels });
        return send();
      });
      for await (const next of jsonLines(response)) {
        if (next.error) throw new Error(next.error.message);
        story = { ...next, turns: next.turns.map((turn, index) => turn ?? story.turns[index]) };
        this.replay.update(story);
      }
      if (!story.outcome) throw new Error("The server stopped before the search had ended.");
    } catch (error) {
      const stopped = error.name === "AbortError" ? "You stopped the search." : error.message;
      if (file === this.#file) this.replay.update({ ...story, stopped });
    } finally {
      this.#asking = null;
      this.submit.textContent = "Ask";
    }
  }

  #composer() {
    const onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      if (!this.#asking) this.ask();
    };
    const onsubmit = (event) => {
      event.preventDefault();
      if (this.#asking) this.#asking.abort();
      else this.ask();
    };
    this.question = el("textarea", {
      rows: 2,
      placeholder: "Ask about the picture",
      "aria-label": "Question",
      onkeydown,
    });
    this.choices = el("textarea", {
      rows: 3,
      placeholder: "One choice on each line",
      "aria-label": "Choices",
      hidden: true,
    });
    this.submit = el("button.primary", { type: "submit" }, "Ask");
    const toggle = el(
      "button.quiet",
      {
        type: "button",
        onclick: () => {
          Object.assign(this.choices, { hidden: !this.choices.hidden, value: "" }).focus();
          toggle.textContent = this.choices.hidden ? "Add choices" : "Remove choices";
        },
      },
      "Add choices",
    );
    return el(
      "form.composer",
      { onsubmit },
      this.question,
      this.choices,
      el(".actions", {}, toggle, this.submit),
    );
  }

  #listen(root) {
    const takeFrom = (event, transfer) => {
      root.classList.remove("dropping");
      if (!transfer.files[0]) return;
      event.preventDefault();
      this.take(transfer.files[0]);
    };
    addEventListener("drop", (event) => takeFrom(event, event.dataTransfer));
    addEventListener("paste", (event) => {
      // Office programs put a picture of copied text beside the text itself.
      const typing = event.target.matches("textarea") && event.clipboardData.getData("text");
      if (!typing) takeFrom(event, event.clipboardData);
    });
    addEventListener("dragover", (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      root.classList.add("dropping");
    });
    addEventListener("dragleave", () => root.classList.remove("dropping"));
    addEventListener("pagehide", () => this.#discard());
    setInterval(
      () => this.#held && fetch(`page/pictures/${this.#held.key}`).catch(() => {}),
      RENEW_MILLISECONDS,
    );
  }

  #showPicture(shown) {
    this.welcome.hidden = shown;
    this.replay.element.hidden = this.another.hidden = !shown;
    setSubject(shown ? `${this.#file.name} · ${this.model}` : this.model);
    fill(this.progress);
  }

  #blankStory() {
    return { sources: [this.#held.source], options: [], overviews: [], turns: [] };
  }

  #discard() {
    if (this.#held)
      fetch(`page/pictures/${this.#held.key}`, { method: "DELETE", keepalive: true }).catch(
        () => {},
      );
  }

  async #demo() {
    fill(this.progress, el("p.faint", {}, "Drawing the scene…"));
    try {
      const { question, jpeg } = await (await call("page/demo")).json();
      this.question.value = question;
      await this.take(new File([fromBase64(jpeg)], "demo.jpg"));
    } catch (error) {
      fill(this.progress, notice(error.message));
    }
  }

  /** By XMLHttpRequest, because fetch tells nothing of an upload's progress. */
  async #upload() {
    const file = this.#file;
    if (file.size > this.mostBytes) {
      throw new Error(
        `${file.name} is over the limit of ${this.mostBytes / 1e9} GB for uploads; use vps ask.`,
      );
    }
    const request = (this.#uploading = Object.assign(new XMLHttpRequest(), {
      responseType: "json",
    }));
    const [words, bar] = [
      el("p.faint", {}, `Sending ${file.name}…`),
      el("progress", { max: file.size }),
    ];
    fill(this.progress, bar, words);
    request.upload.onprogress = ({ loaded }) => (bar.value = loaded);
    request.upload.onload = () => {
      bar.removeAttribute("value");
      words.textContent = `Opening ${file.name}…`;
    };
    await new Promise((resolve, reject) => {
      request.onload = resolve;
      request.onerror = () => reject(new Error(`${file.name} could not be sent to the server.`));
      request.onabort = () => reject(new DOMException("Another file was chosen.", "AbortError"));
      request.open("POST", `page/uploads?${new URLSearchParams({ name: file.name })}`);
      request.send(file);
    });
    if (request.status !== 200) {
      throw new Error(request.response?.error?.message ?? `The server answered ${request.status}.`);
    }
    this.#held = request.response;
    this.pixels = new ServedPixels({ [this.#held.source.id]: this.#held.key });
  }
}

async function* jsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const lost = (error) => {
    throw error.name === "AbortError" ? error : new Error("The connection to the server was lost.");
  };
  let rest = "";
  for (let chunk; !(chunk = await reader.read().catch(lost)).done;) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}
