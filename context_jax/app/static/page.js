// Connects the page's controls to the picture and its viewer.

import { request } from "./api.js";
import { listen } from "./gestures.js";
import { Picture } from "./picture.js";
import { Viewer } from "./viewer.js";

const HINTS = {
  compare: "Drag the slider to compare, and check for words that were missed.",
  erase: "Brush over whatever should go.",
  restore: "What was erased shows faintly. Brush over it to bring it back.",
  point: "Click or brush one piece of text. Only text like it goes, here and in further pictures.",
  mark: "Brush over a word to mark it for the model.",
};

const $ = (selector) => document.querySelector(selector);
const toolInput = (tool) => $(`[name=tool][value=${tool}]`);
const form = $("#steering form");
const viewer = new Viewer($("#view"), $("#divider"), $("#fit"));

let server = null; // What it offers.
let current = null; // It stays until another has opened, so that a bad file loses nothing.
let opening = null;
let demonstration = [];
const pointings = []; // For each use of Point, what undoing it goes back to.
let downloaded = null; // The strokes of the last download.
let tasks = 0;
let retry = null;

const { showRing } = listen(viewer, {
  size: $("#size"),
  ring: $("#ring"),
  onStroke: (stroke) => (stroke.tool === "point" ? point(stroke) : edit(() => current.add(stroke))),
});

function status() {
  if (opening) return ["busy", "Finding and erasing the text…"];
  if (tasks) return ["busy", "Working…"];
  if (!current) return ["", ""];
  if (current.strokes !== current.applied) return ["warning", "Your last change is not applied."];
  if (!current.state.found && !current.strokes.length && !server.marks && viewer.tool !== "point") {
    const missing = demonstration.length ? "No text like the demonstration's" : "No text";
    return ["warning", `${missing} was found. If there is some, choose Erase and brush over it.`];
  }
  return ["hint", HINTS[viewer.tool]];
}

function render() {
  const shown = opening ?? current;
  const isReady = Boolean(current) && !opening;
  document.body.classList.toggle("open", Boolean(shown));
  document.body.classList.toggle("brushing", viewer.tool !== "compare");
  $("#name").textContent = shown?.file.name ?? "";
  [$("#status").dataset.kind, $("#status").textContent] = status();
  for (const id of ["#controls", "#download", "#more"]) $(id).disabled = !isReady;
  $("#size").disabled = viewer.tool === "compare";
  $("#undo").disabled = !current?.strokes.length && !isPointLast();
  $("#redo").disabled = !current?.undone.length;
  $("#reset").disabled = !current?.state.erased;
  $("#highlight").ariaPressed = viewer.isHighlighted;
  $("#steer").classList.toggle("chosen", demonstration.length > 0);
  viewer.picture = isReady ? current : null;
  viewer.draw();
  showRing();
}

function report(message, again = null) {
  retry = again;
  $("#problem").hidden = !message;
  $("#problem p").textContent = message;
  $("#retry").hidden = !again;
}

/** Runs `work` with the page marked as busy, and explains its failure. */
async function attempt(work, again = () => attempt(work)) {
  tasks++;
  report("");
  render();
  try {
    server ??= await describeServer();
    await work();
  } catch (error) {
    if (error.name !== "AbortError") report(error.message, error.status === 0 ? again : null);
  }
  tasks--;
  render();
}

async function describeServer() {
  const { body } = await request("api/model");
  const choices = body.demonstrations.map((name, i) => new Option(i ? name : `${name} (default)`, name));
  form.demonstration.replaceChildren(...choices, form.demonstration.lastElementChild);
  $("#labels").textContent = `This model needs the picture, and ${body.labels_needed}.`;
  for (const [tool, isOffered] of [["mark", body.marks], ["point", body.can_point]]) {
    toolInput(tool).disabled = toolInput(tool).parentElement.hidden = !isOffered;
  }
  $("[data-download=mask]").hidden = !body.has_mask;
  return body;
}

function hasUnsavedWork() {
  return Boolean(current?.strokes.length) && current.strokes !== downloaded;
}

/** The current file keeps its strokes and its zoom, under another demonstration. */
async function open(file, shown = demonstration) {
  const picture = new Picture(file, shown);
  const isSame = file === current?.file;
  if (isSame) Object.assign(picture, { strokes: current.strokes, undone: current.undone });
  opening?.close();
  opening = picture;
  viewer.placeholder = viewer.stroke = null;
  createImageBitmap(file).then((bitmap) => {
    if (opening !== picture) return;
    viewer.placeholder = bitmap;
    if (!isSame) viewer.fit();
  }, () => {}); // The server reads more formats than the browser does.

  await attempt(async () => {
    await picture.update();
    if (picture.isClosed) return;
    if (!isSame && hasUnsavedWork() && !confirm("Discard your corrections to the last picture?")) return;
    current?.close();
    [current, demonstration] = [picture, shown];
    if (isSame) return;
    chooseTool(server.marks ? "mark" : "compare");
    viewer.reveal();
  }, () => open(file, shown));

  if (current !== picture) picture.close();
  if (opening !== picture) return;
  opening = viewer.placeholder = null;
  render();
  if (!isSame) viewer.fit();
}

function edit(change) {
  if (!viewer.picture) return;
  const picture = current;
  change();
  attempt(() => picture.update());
}

function download(output) {
  const picture = current;
  $("#downloads").hidePopover();
  attempt(async () => {
    const { headers, body } = await picture.download(output);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(body);
    link.download = decodeURIComponent(headers.get("Content-Disposition").split("''")[1]);
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
    if (output === "erased") downloaded = picture.applied;
    if (headers.has("X-Losses")) report(`The download is ${headers.get("X-Losses")}.`);
  });
}

function chooseTool(tool) {
  toolInput(tool).checked = true;
  viewer.tool = tool;
  render();
}

function openFirst(files) {
  if (!files.length) return report("That is not a file. Save the picture, or copy the picture itself.");
  open(files[0]);
  if (files.length > 1) report("Only the first file is opened. For many, use python -m context_jax.predict.");
}

function steer(fields) {
  $("#steering").close();
  const file = (opening ?? current)?.file;
  if (file) return open(file, fields);
  demonstration = fields;
  render();
}

/** The picture becomes the demonstration. Each further stroke on it adds a kind of text. */
async function point({ radius, points }) {
  if (!viewer.picture) return;
  const picture = current;
  const edges = (pick, margin) => [0, 1].map((axis) => Math.round(pick(...points.map((x) => x[axis])) + margin));
  const box = [...edges(Math.min, -radius - 1), ...edges(Math.max, radius + 1)];
  const isShown = new Map(demonstration).get("demo_image") === picture.file;
  const before = demonstration;
  await steer([...(isShown ? demonstration : [["demo_image", picture.file]]), ["demo_box", box.join()]]);
  if (demonstration === before) return; // It was refused.
  pointings.push({ before, after: demonstration, file: picture.file, strokes: current.strokes.length });
  chooseTool("compare");
}

function isPointLast() {
  const last = pointings.at(-1);
  return last?.after === demonstration && last.file === current.file && last.strokes >= current.strokes.length;
}

function showOwnFields() {
  $("#own").disabled = form.demonstration.value !== "";
}

const CLICKS = {
  open: () => $("#file").click(),
  choose: () => $("#file").click(),
  example: () => attempt(async () => open(new File([(await request("example.jpg")).body], "example.jpg"))),
  undo: () => (isPointLast() ? steer(pointings.pop().before) : edit(() => current.undo())),
  redo: () => edit(() => current.redo()),
  reset: () => edit(() => current.add({ tool: "restore_all" })),
  in: () => viewer.zoomBy(1.5),
  out: () => viewer.zoomBy(1 / 1.5),
  fit: () => viewer.fit(),
  retry: () => retry(),
  dismiss: () => report(""),
  default: () => steer([]),
  cancel: () => $("#steering").close(),
  highlight() {
    viewer.isHighlighted = !viewer.isHighlighted;
    render();
  },
  steer: () => attempt(() => {
    const fields = new Map(demonstration);
    form.demonstration.value = fields.size ? fields.get("demonstration") ?? "" : server.demonstrations[0];
    showOwnFields();
    $("#steering").showModal();
  }),
};
for (const [id, action] of Object.entries(CLICKS)) $(`#${id}`).addEventListener("click", action);
for (const button of document.querySelectorAll("[data-download]")) {
  button.addEventListener("click", () => download(button.dataset.download));
}

$("#tools").addEventListener("change", (event) => chooseTool(event.target.value));
// So that Space and the arrows act on the picture. A click that a key caused has no `detail`.
$("#tools").addEventListener("click", (event) => event.detail && $("#view").focus({ focusVisible: false }));
$("#file").addEventListener("change", (event) => {
  openFirst([...event.target.files]);
  event.target.value = ""; // Or else choosing the same file again would be no change.
});

form.demonstration.addEventListener("change", showOwnFields);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  const isDefault = form.demonstration.value === server.demonstrations[0];
  steer(isDefault ? [] : [...new FormData(form)].filter(([, value]) => value.name ?? value));
});

const KEYS = {
  "+": "#in", "=": "#in", "-": "#out", "0": "#fit", h: "#highlight",
  c: "[value=compare]", e: "[value=erase]", r: "[value=restore]", p: "[value=point]", m: "[value=mark]",
  "Ctrl+z": "#undo", "Ctrl+Shift+z": "#redo", "Ctrl+y": "#redo", "Ctrl+s": "#download", "Ctrl+o": "#open",
};
addEventListener("keydown", (event) => {
  if ($("#steering").open) return;
  const hasCtrl = (event.ctrlKey || event.metaKey) && !event.altKey; // AltGr may be both.
  const key = (hasCtrl ? `Ctrl+${event.shiftKey ? "Shift+" : ""}` : "") + event.key.toLowerCase();
  if (key === "[" || key === "]") {
    $("#size").stepUp(key === "]" ? 1 : -1);
    showRing();
  } else if (KEYS[key] && !event.altKey) {
    event.preventDefault();
    $(KEYS[key]).click();
    if ($(KEYS[key]).name === "tool") $("#view").focus();
  }
});

addEventListener("paste", (event) => {
  event.preventDefault();
  if (!$("#steering").open) openFirst([...event.clipboardData.files]);
});
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (event.target.type === "file") return; // The demonstration's own fields take a drop.
    event.preventDefault();
    if ($("#steering").open) return;
    document.body.classList.toggle("dropping", type === "dragover");
    if (type === "drop") openFirst([...event.dataTransfer.files]);
  });
}
addEventListener("beforeunload", (event) => hasUnsavedWork() && event.preventDefault());
addEventListener("pagehide", (event) => event.persisted || current?.close());

attempt(() => {});
