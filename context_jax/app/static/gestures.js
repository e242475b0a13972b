// Turns the mouse, fingers and arrow keys into movements of the viewer and into strokes.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const MOST_RADIUS = 2000; // As on the server.

const minus = (a, b) => a.map((x, i) => x - b[i]);
const distance = (a, b) => Math.hypot(...minus(a, b));

/** `size` is the input that holds the brush's width on the screen; `ring` outlines the brush. */
export function listen(viewer, { size, ring, onStroke }) {
  const { canvas, divider } = viewer;
  const pointers = new Map();
  let cursor = null;
  let isSpaceDown = false;

  const isBrush = () => viewer.tool !== "compare" && Boolean(viewer.picture?.state);

  function placeOf(event) {
    const { left, top } = canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  function showRing(place = cursor) {
    cursor = place;
    ring.hidden = !cursor || !isBrush();
    const [left, top] = cursor ?? [0, 0];
    const side = `${size.value}px`;
    Object.assign(ring.style, { left: `${left}px`, top: `${top}px`, width: side, height: side });
  }

  function paint(place) {
    const radius = Math.min(size.value / 2 / viewer.zoom, MOST_RADIUS);
    const { points } = viewer.stroke ??= { tool: viewer.tool, radius, points: [] };
    const point = viewer.toPicture(place).map((x) => Math.round(10 * x) / 10);
    if (!points.length || distance(point, points.at(-1)) > radius / 8) points.push(point);
    viewer.draw();
  }

  function endStroke(isKept) {
    const { stroke } = viewer;
    viewer.stroke = null;
    if (stroke && isKept) onStroke(stroke);
    viewer.draw();
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button > 1) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, placeOf(event));
    // A second finger shows that the first was the start of a pinch.
    if (pointers.size > 1) endStroke(false);
    else if (isBrush() && event.button === 0 && !isSpaceDown) paint(placeOf(event));
  });

  canvas.addEventListener("pointermove", (event) => {
    const [place, last] = [placeOf(event), pointers.get(event.pointerId)];
    showRing(event.pointerType === "touch" ? null : place);
    if (!last) return;
    pointers.set(event.pointerId, place);
    const other = pointers.values().find((each) => each !== place);
    if (viewer.stroke) paint(place);
    else if (!other) viewer.pan(minus(place, last));
    else {
      const middle = last.map((x, i) => (x + other[i]) / 2);
      viewer.zoomBy(distance(place, other) / distance(last, other) || 1, middle);
      viewer.pan(minus(place, last).map((x) => x / 2));
    }
  });

  for (const type of ["pointerup", "pointercancel"]) {
    canvas.addEventListener(type, (event) => {
      pointers.delete(event.pointerId);
      endStroke(type === "pointerup");
    });
  }
  canvas.addEventListener("pointerleave", () => showRing(null));

  canvas.parentElement.addEventListener("wheel", (event) => {
    event.preventDefault();
    // A pinch on a touchpad comes as small steps with Ctrl.
    const step = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 5 : 1);
    viewer.zoomBy(2 ** (-Math.max(Math.min(step, 200), -200) / 400), placeOf(event));
  }, { passive: false });

  canvas.addEventListener("keydown", (event) => {
    const arrow = ARROWS[event.key];
    const start = cursor ?? viewer.middle;
    if (arrow && isBrush()) {
      if (event.shiftKey) paint(start);
      const wanted = start.map((x, i) => x + arrow[i] * Math.max(size.value / 2, 4));
      showRing(wanted.map((x, i) => Math.min(Math.max(x, 0), viewer.room[i])));
      viewer.pan(minus(cursor, wanted));
      if (event.shiftKey) paint(cursor);
    } else if (arrow) {
      viewer.pan(arrow.map((x) => -48 * x));
    } else if (event.key === "Enter" && isBrush()) {
      paint(start);
    } else if (event.key === " ") {
      isSpaceDown = true;
    } else {
      return;
    }
    event.preventDefault();
  });

  canvas.addEventListener("keyup", (event) => {
    if (event.key === " ") isSpaceDown = false;
    if (["Shift", "Enter"].includes(event.key) && !pointers.size) endStroke(true);
  });

  canvas.addEventListener("blur", () => {
    isSpaceDown = false;
    endStroke(true);
  });

  divider.addEventListener("pointerdown", (event) => divider.setPointerCapture(event.pointerId));
  divider.addEventListener("pointermove", (event) => {
    if (divider.hasPointerCapture(event.pointerId)) viewer.slideTo(viewer.splitAt(placeOf(event)));
  });
  divider.addEventListener("keydown", (event) => {
    const [x, y] = ARROWS[event.key] ?? [0, 0];
    viewer.slideTo({ Home: 0, End: 1 }[event.key] ?? viewer.split + (x - y) / 20);
  });

  return { showRing };
}
