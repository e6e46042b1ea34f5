// The dialog that scrolls through the slices of one finding.
const [viewer, stage, picker] = ["viewer", "stage", "slice"].map((id) => document.getElementById(id));
const switches = [...viewer.querySelectorAll(".switches input")];
const PIXELS_PER_SLICE = 24;
const WHEEL_PER_SLICE = 40;
let current;

const images = () => [...stage.querySelectorAll("[data-slice]")];

function open(card) {
  current = card;
  const frame = card.querySelector(".frame");
  stage.replaceChildren(frame.querySelector("svg").cloneNode(true));
  document.getElementById("details").replaceChildren(card.querySelector("template").content.cloneNode(true));
  document.getElementById("viewer-title").textContent = card.dataset.case;
  picker.max = images().length - 1;
  for (const part of viewer.querySelectorAll(".slice-picker, .hint")) part.hidden = images().length === 1;
  picker.value = images().findIndex((image) => image.dataset.slice === frame.dataset.opening);
  draw();
  if (!viewer.open) viewer.showModal();
}

function draw() {
  const shown = images()[picker.valueAsNumber];
  const slice = Number(shown.dataset.slice);
  for (const image of images()) image.classList.toggle("off", image !== shown);
  for (const box of stage.querySelectorAll("rect")) {
    box.classList.toggle("away", slice < Number(box.dataset.first) || slice > Number(box.dataset.last));
  }
  for (const input of switches) {
    const layer = stage.querySelector(`[data-layer="${input.dataset.layer}"]`);
    input.parentElement.hidden = !layer;
    layer?.classList.toggle("off", !input.checked);
  }
  document.getElementById("slice-number").textContent = slice;
  picker.setAttribute("aria-valuetext", slice);
}

function move(slices) {
  picker.value = picker.valueAsNumber + slices;
  draw();
}

function openNeighbour(offset) {
  const cards = [...document.querySelectorAll(".card:not([hidden], :disabled)")];
  open(cards.at((cards.indexOf(current) + offset) % cards.length));
}

// Turns many small movements, such as a touchpad's, into whole slices.
let travelled = 0;
function travel(slices) {
  travelled += slices;
  move(Math.trunc(travelled));
  travelled %= 1;
}

let pointerY;
stage.addEventListener("pointerdown", (event) => {
  pointerY = event.clientY;
  stage.setPointerCapture(event.pointerId);
});
stage.addEventListener("pointermove", (event) => {
  if (!stage.hasPointerCapture(event.pointerId)) return;
  travel((event.clientY - pointerY) / PIXELS_PER_SLICE);
  pointerY = event.clientY;
});
stage.addEventListener("wheel", (event) => {
  event.preventDefault();
  travel(Math.max(-1, Math.min(1, event.deltaY / WHEEL_PER_SLICE)));
}, { passive: false });
viewer.addEventListener("keydown", (event) => {
  const slices = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!slices) return;
  event.preventDefault();
  move(slices);
});
viewer.addEventListener("input", draw);
viewer.addEventListener("click", (event) => event.target === viewer && viewer.close());
document.getElementById("close").addEventListener("click", () => viewer.close());
document.getElementById("previous").addEventListener("click", () => openNeighbour(-1));
document.getElementById("next").addEventListener("click", () => openNeighbour(1));
for (const card of document.querySelectorAll(".card")) card.addEventListener("click", () => open(card));
