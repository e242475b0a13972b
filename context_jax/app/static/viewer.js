// Draws a picture at some zoom, with the slider and the strokes that still wait for the server.
// Places are [x, y], in CSS pixels of the canvas unless they are said to be the picture's.

const PAINT = { erase: "#ff2d7880", restore: "#10b98180", mark: "#ffc40080", point: "#ffc40080" };
const PADDING = 20;
const MOST_ZOOM = 32;
const SWEEP_MS = 900;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Viewer {
  picture = null;
  /** What the browser makes of the file by itself, until the server has answered. */
  placeholder = null;
  tool = "compare";
  isHighlighted = false;
  /** The slider's place, as a share of the visible width. */
  split = 0;
  /** The stroke that is being drawn. */
  stroke = null;
  zoom = 1;

  #corner = [0, 0];
  #isFitted = true;
  #frame = 0;
  #sweep = 0;
  #checks = checkerboard();

  constructor(canvas, divider, zoomLabel) {
    Object.assign(this, { canvas, divider, zoomLabel });
    new ResizeObserver(() => (this.#isFitted ? this.fit() : this.pan([0, 0]))).observe(canvas);
  }

  get room() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  get middle() {
    return this.room.map((side) => side / 2);
  }

  get #size() {
    const { width, height } = this.picture?.state ?? this.placeholder ?? { width: 1, height: 1 };
    return [width, height];
  }

  get #fittingZoom() {
    const zooms = this.room.map((side, i) => Math.max(side - 2 * PADDING, 1) / this.#size[i]);
    return Math.min(...zooms, 4);
  }

  /** The first and last place of the picture that is in sight, along one axis. */
  #visible(axis) {
    const start = this.#corner[axis];
    return [start, start + this.zoom * this.#size[axis]].map((x) => clamp(x, 0, this.room[axis]));
  }

  toPicture(place) {
    return place.map((x, i) => (x - this.#corner[i]) / this.zoom);
  }

  fit() {
    this.zoomBy(0);
  }

  zoomBy(factor, around = this.middle) {
    const fixed = this.toPicture(around);
    this.zoom = clamp(this.zoom * factor, Math.min(this.#fittingZoom, 1), MOST_ZOOM);
    this.#isFitted = !factor;
    if (this.#isFitted) this.zoom = this.#fittingZoom;
    this.#corner = around.map((x, i) => x - fixed[i] * this.zoom);
    this.pan([0, 0]);
  }

  pan(by) {
    this.#corner = this.#corner.map((x, i) => {
      const [middle, side] = [this.middle[i], this.#size[i] * this.zoom];
      if (this.zoom <= this.#fittingZoom) return middle - side / 2;
      return clamp(x + by[i], middle - side, middle);
    });
    this.draw();
  }

  /** Sweeps the slider across the picture, to uncover all of the result. */
  reveal() {
    const start = performance.now();
    const isStill = matchMedia("(prefers-reduced-motion)").matches;
    const step = () => {
      const done = isStill ? 1 : Math.min((performance.now() - start) / SWEEP_MS, 1);
      this.slideTo((1 + Math.cos(Math.PI * done)) / 2);
      if (done < 1) this.#sweep = requestAnimationFrame(step);
    };
    step();
  }

  slideTo(split) {
    cancelAnimationFrame(this.#sweep);
    this.split = clamp(split, 0, 1);
    this.draw();
  }

  splitAt([x]) {
    const [left, right] = this.#visible(0);
    return (x - left) / (right - left);
  }

  draw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#draw();
    });
  }

  #draw() {
    const { canvas, picture } = this;
    [canvas.width, canvas.height] = this.room.map((side) => Math.round(side * devicePixelRatio));
    const context = canvas.getContext("2d");
    const [[left, right], [top, bottom]] = [this.#visible(0), this.#visible(1)];
    const split = Math.round(left + this.split * (right - left));
    const isComparing = Boolean(picture?.state) && this.tool === "compare";
    const paint = (layer, from, to, alpha = 1) => {
      // A shrunk layer may end with a part of a pixel.
      const zoom = this.zoom * (picture?.state?.shrink ?? 1);
      context.save();
      context.beginPath();
      context.rect(from, top, to - from, bottom - top);
      context.clip();
      context.globalAlpha = alpha;
      context.drawImage(layer, ...this.#corner, layer.width * zoom, layer.height * zoom);
      context.restore();
    };

    context.scale(devicePixelRatio, devicePixelRatio);
    context.imageSmoothingEnabled = this.zoom < 4;
    context.imageSmoothingQuality = "medium";
    if (picture?.state) {
      const { before, after, area } = picture.layers;
      context.fillStyle = context.createPattern(this.#checks, "repeat");
      context.fillRect(left + 1, top + 1, right - left - 2, bottom - top - 2); // Or they fringe it.
      if (isComparing) paint(before, left, split);
      paint(this.tool === "point" ? before : after, isComparing ? split : left, right);
      if (this.tool === "restore") paint(before, left, right, 0.35);
      if (this.isHighlighted) paint(area, left, right, 0.45);
      const waiting = picture.strokes.filter((stroke) => !picture.applied.includes(stroke));
      this.#drawStrokes(context, [...waiting, this.stroke]);
    } else if (this.placeholder) {
      paint(this.placeholder, left, right, 0.55);
    }

    this.divider.hidden = !isComparing;
    this.divider.ariaValueNow = Math.round(100 * this.split);
    Object.assign(this.divider.style, {
      left: `${split}px`,
      top: `${top}px`,
      height: `${bottom - top}px`,
    });
    this.zoomLabel.parentElement.hidden = !picture?.state;
    this.zoomLabel.textContent = `${Math.round(100 * this.zoom)}%`;
  }

  #drawStrokes(context, strokes) {
    context.transform(this.zoom, 0, 0, this.zoom, ...this.#corner);
    context.lineCap = context.lineJoin = "round";
    for (const { tool, radius, points } of strokes.filter((stroke) => stroke?.points)) {
      context.strokeStyle = PAINT[tool];
      context.lineWidth = 2 * radius;
      context.beginPath();
      context.moveTo(points[0][0] + 0.01, points[0][1]); // A line of no length is not drawn.
      for (const point of points) context.lineTo(...point);
      context.stroke();
    }
  }
}

function checkerboard() {
  const tile = new OffscreenCanvas(16, 16);
  const context = tile.getContext("2d");
  context.fillStyle = "#bbb";
  context.fillRect(0, 0, 16, 16);
  context.fillStyle = "#999";
  context.fillRect(0, 0, 8, 8);
  context.fillRect(8, 8, 8, 8);
  return tile;
}
