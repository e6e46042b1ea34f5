// The report's dialog: opens a card's pictures in the viewer, whose code stands before this in the page.
const [dialog, picker, details] = ["viewer", "slice", "details"].map((id) => document.getElementById(id));
const switches = Object.fromEntries([...dialog.querySelectorAll("[data-layer]")].map((box) => [box.dataset.layer, box]));
const viewer = new Viewer(document.getElementById("stage"));
let current;
let boxes;

const extentOf = (element) => ["x", "y", "width", "height"].map((name) => Number(element.getAttribute(name)));

async function colourLayer(element) {
  const image = Object.assign(new Image(), { src: element.getAttribute("href") });
  await image.decode();
  return { image, extent: extentOf(element) };
}

async function greyLayer(element) {
  const { image, extent } = await colourLayer(element);
  const { width, height } = image;
  const context = Object.assign(document.createElement("canvas"), { width, height }).getContext("2d");
  context.drawImage(image, 0, 0);
  const { data } = context.getImageData(0, 0, width, height);
  const pixels = new Uint16Array(width * height).map((_, i) => FILE_WINDOW.low + (data[4 * i] / 255) * FILE_WINDOW.width);
  return { pixels, width, height, extent };
}

// The layers of a card's images, by the value of one of their data attributes.
async function layersBy(card, name, load) {
  const images = [...card.querySelectorAll(`[data-${name}]`)];
  return new Map(await Promise.all(images.map(async (image) => [image.dataset[name], await load(image)])));
}

async function open(card) {
  current = card;
  const facts = card.querySelector("template").content.cloneNode(true);
  const [slices, maps, whole] = await Promise.all([
    layersBy(card, "slice", greyLayer),
    layersBy(card, "layer", colourLayer),
    greyLayer(facts.querySelector("image")),
  ]);
  if (card !== current) return;
  const volume = { ...JSON.parse(card.querySelector(".frame").dataset.volume), slices: [...slices.keys()].map(Number) };
  const title = [".kind", ".view", ".case"].map((part) => card.querySelector(part).textContent);
  if (card.hidden) title[0] += " below the threshold";
  document.getElementById("viewer-title").textContent = title.join(" · ");
  details.replaceChildren(facts);
  boxes = [...card.querySelectorAll("rect")].map((rect) => {
    const [x, y, width, height] = extentOf(rect);
    return { x, y, width, height, first: Number(rect.dataset.first), last: Number(rect.dataset.last), kind: rect.classList[0] };
  });
  viewer.layers = (slice) => [
    ...(slice === volume.opening ? [whole] : []),
    slices.get(String(slice)),
    ...[...maps].filter(([name]) => switches[name].checked).map(([, layer]) => layer),
  ];
  for (const name of ["heat", "density"]) switches[name].parentElement.hidden = !maps.has(name);
  picker.max = slices.size - 1;
  picker.hidden = slices.size === 1;
  if (!dialog.open) dialog.showModal();
  viewer.show(volume);
  applySwitches();
}

function applySwitches() {
  viewer.boxes = switches.boxes.checked ? boxes : [];
  viewer.draw();
}

function openNeighbour(offset) {
  const cards = [...document.querySelectorAll(".card:enabled")].filter((card) => !card.hidden || card === current);
  open(cards.at((cards.indexOf(current) + offset) % cards.length));
}

viewer.addEventListener("change", () => {
  picker.value = viewer.volume.slices.indexOf(viewer.slice);
  picker.ariaValueText = document.getElementById("slice-number").textContent = viewer.slice;
});
picker.addEventListener("input", () => viewer.goTo(viewer.volume.slices[picker.valueAsNumber]));
for (const box of Object.values(switches)) box.addEventListener("input", applySwitches);
dialog.addEventListener("keydown", (event) => {
  const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!viewer.takeKey(event) && offset && event.target !== picker) openNeighbour(offset);
});
dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
const buttons = {
  close: () => dialog.close(),
  previous: () => openNeighbour(-1),
  next: () => openNeighbour(1),
  "close-up": () => viewer.fit(viewer.volume.field),
  whole: () => {
    const { shape, opening } = viewer.volume;
    viewer.goTo(opening);
    viewer.fit([0, 0, shape[2], shape[1]]);
  },
};
for (const [id, action] of Object.entries(buttons)) document.getElementById(id).addEventListener("click", action);
const cards = [...document.querySelectorAll(".card:enabled")];
for (const card of cards) card.addEventListener("click", () => open(card));
for (const link of document.querySelectorAll("[data-open]")) {
  link.addEventListener("click", () => open(cards.find((card) => card.dataset.case === link.dataset.open)));
}
