// One picture and its corrections. The file and the strokes are kept here, so a server that has
// forgotten them, or was restarted, is simply told again.

import { request } from "./api.js";

export class Picture {
  strokes = [];
  undone = [];
  /** The strokes that the layers show. */
  applied = [];
  /** The server's last description of the picture. */
  state = null;
  /** Canvases: before, after and area. */
  layers = {};

  #address = null;
  #isStale = true;
  #queue = Promise.resolve();
  #closing = new AbortController();

  /** `demonstration` is a list of the form fields that choose one. */
  constructor(file, demonstration) {
    this.file = file;
    this.demonstration = demonstration;
  }

  get isClosed() {
    return this.#closing.signal.aborted;
  }

  // The list is replaced and never changed, so that `applied` can be compared with it.
  add(stroke) {
    this.strokes = [...this.strokes, stroke];
    this.undone = [];
  }

  undo() {
    this.undone.push(...this.strokes.slice(-1));
    this.strokes = this.strokes.slice(0, -1);
  }

  redo() {
    this.strokes = [...this.strokes, ...this.undone.splice(-1)];
  }

  /** Brings the layers up to date with the strokes. */
  update() {
    return this.#inTurn(() => this.#update());
  }

  download(output) {
    return this.#inTurn(async () => {
      await this.#update();
      return this.#request(`/files/${output}`);
    });
  }

  close() {
    this.#closing.abort();
    if (this.#address) fetch(this.#address, { method: "DELETE", keepalive: true }).catch(() => {});
  }

  #inTurn(work) {
    const result = this.#queue.then(work).catch((error) => {
      if (error.status !== 404) throw error;
      this.#address = null;
      return work();
    });
    this.#queue = result.catch(() => {});
    return result;
  }

  #request(path, options) {
    return request((this.#address ?? "") + path, { ...options, signal: this.#closing.signal });
  }

  async #update() {
    if (!this.#address) await this.#upload();
    const { strokes } = this;
    const wasStale = this.#isStale;
    if (strokes === this.applied && !wasStale) return;
    this.#isStale = true; // After a failure, there is no telling what the server has done.
    try {
      const { body: state } = await this.#request("/strokes", {
        method: "PUT",
        headers: { "Content-Type": "application/json" },
        body: JSON.stringify(strokes),
      });
      if (wasStale) await this.#fetchLayers(["before", "after", "area"], state);
      else if (state.changed) await this.#fetchLayers(["after", "area"], state, state.changed);
      [this.state, this.applied, this.#isStale] = [state, strokes, false];
    } catch (error) {
      if (error.status === 422) this.strokes = this.applied; // It would be refused for ever.
      throw error;
    }
  }

  async #upload() {
    const body = new FormData();
    for (const field of [["image", this.file], ...this.demonstration]) body.append(...field);
    const answer = await this.#request("api/pictures", { method: "POST", body });
    this.#address = `api/pictures/${answer.body.id}`;
    this.#isStale = true;
  }

  async #fetchLayers(names, { width, height, shrink }, box = [0, 0, width, height]) {
    const query = new URLSearchParams(box.map((edge) => ["box", edge]));
    const parts = await Promise.all(names.map(async (name) => {
      const { body } = await this.#request(`/previews/${name}?${query}`);
      return createImageBitmap(body);
    }));
    const [x, y] = box.map((edge) => Math.floor(edge / shrink));
    for (const [index, part] of parts.entries()) {
      const layer = this.layers[names[index]] ??= new OffscreenCanvas(part.width, part.height);
      const context = layer.getContext("2d");
      context.clearRect(x, y, part.width, part.height); // The part may be transparent.
      context.drawImage(part, x, y);
      part.close();
    }
  }
}
