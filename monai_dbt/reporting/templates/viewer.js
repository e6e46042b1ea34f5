// Shows one volume slice by slice, with zoom, pan, windowing and boxes. The reports and the review page share it.
// Positions are pixels of the image as stored; a rectangle is [x, y, width, height].

// Grey values have 16 bits, of which the file's own window takes the middle quarter, so that a reader can widen it.
export const FILE_WINDOW = { low: 0.375 * 65535, width: 0.25 * 65535 };
const SWIPE_PER_SLICE = 24;
const WHEEL_PER_SLICE = 40;
const MOST_PIXELS_PER_MM = 400;
const LEAST_IN_SIGHT = 40; // screen pixels of the image

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export function svgElement(name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

const scratch = document.createElement("canvas").getContext("2d");

// Sends "change" whenever it has drawn.
export class Viewer extends EventTarget {
  boxes = []; // each has x, y, width, height, first, last, kind, and may have handles, and a label above or `below`
  layers = () => []; // gives a slice's pictures, lowest first: {extent, image}, or {extent, pixels, width, height}
  takeDrag = () => null; // may answer a press with {move, end} to use the drag for something else
  #greys = new Uint32Array(65536);
  #travelled = 0;
  #drawing = false;

  constructor(element) {
    super();
    this.element = element;
    this.canvas = document.createElement("canvas");
    this.svg = svgElement("svg", {});
    element.classList.add("slice-viewer");
    element.prepend(this.canvas, this.svg);
    element.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    element.addEventListener("pointerdown", (event) => this.#press(event));
    element.addEventListener("contextmenu", (event) => event.preventDefault());
    new ResizeObserver(() => this.draw()).observe(element);
  }

  // A volume has spacing [z, y, x], flip [across, down], its slices in order, the opening one, and a field to show.
  show(volume) {
    this.volume = volume;
    this.slice = volume.opening;
    this.reset();
  }

  reset() {
    this.fit(this.volume.field);
    this.setWindow(0.5, 1);
  }

  // Screen pixels per millimetre at which a rectangle just fits.
  scaleToFit([, , width, height]) {
    const [, down, across] = this.volume.spacing;
    return Math.min(this.element.clientWidth / (width * across), this.element.clientHeight / (height * down)) || 1;
  }

  fit(rectangle, scale = this.scaleToFit(rectangle)) {
    const [x, y, width, height] = rectangle;
    this.centre = [x + width / 2, y + height / 2];
    this.scale = scale;
    this.draw();
  }

  // Screen pixels per stored pixel, across and down; negative where the image is reversed.
  get steps() {
    const { spacing, flip } = this.volume;
    return [0, 1].map((axis) => this.scale * spacing[2 - axis] * (flip[axis] ? -1 : 1));
  }

  get middle() {
    return [this.element.clientWidth / 2, this.element.clientHeight / 2];
  }

  toScreen(point) {
    return point.map((value, axis) => (value - this.centre[axis]) * this.steps[axis] + this.middle[axis]);
  }

  toStored(point) {
    return point.map((value, axis) => (value - this.middle[axis]) / this.steps[axis] + this.centre[axis]);
  }

  pointOf(event) {
    const { left, top } = this.element.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  pan(...by) {
    const [, rows, columns] = this.volume.shape;
    this.centre = [columns, rows].map((size, axis) => {
      const beyond = Math.max((this.middle[axis] - LEAST_IN_SIGHT) / Math.abs(this.steps[axis]), 0);
      return clamp(this.centre[axis] - by[axis] / this.steps[axis], -beyond, size + beyond);
    });
    this.draw();
  }

  zoom(factor, around = this.middle) {
    const [, rows, columns] = this.volume.shape;
    const held = this.toStored(around);
    this.scale = clamp(this.scale * factor, this.scaleToFit([0, 0, columns, rows]) / 3, MOST_PIXELS_PER_MM);
    this.pan(...this.toScreen(held).map((value, axis) => around[axis] - value));
  }

  // The centre and the width are shares of the file's own window, which is (0.5, 1).
  setWindow(centre, width) {
    this.window = { centre: clamp(centre, -1.5, 2.5), width: clamp(width, 0.02, 4) };
    const span = this.window.width * FILE_WINDOW.width;
    const low = FILE_WINDOW.low + this.window.centre * FILE_WINDOW.width - span / 2;
    for (let value = 0; value < 65536; value++) {
      this.#greys[value] = 0xff000000 + 0x010101 * Math.round(255 * clamp((value - low) / span, 0, 1));
    }
    this.draw();
  }

  goTo(slice) {
    this.slice = slice;
    this.draw();
  }

  // Many small movements, such as a touchpad's, add up to whole slices.
  scroll(count) {
    const { slices } = this.volume;
    this.#travelled += count;
    this.goTo(slices[clamp(slices.indexOf(this.slice) + Math.trunc(this.#travelled), 0, slices.length - 1)]);
    this.#travelled %= 1;
  }

  // Acts on a key that changes the view, and says whether it was one.
  takeKey(event) {
    if (!this.volume || event.ctrlKey || event.metaKey || event.altKey) return false;
    const { centre, width } = this.window;
    const away = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
    const actions = {
      ArrowDown: () => this.scroll(1),
      ArrowUp: () => this.scroll(-1),
      PageDown: () => this.scroll(10),
      PageUp: () => this.scroll(-10),
      "+": () => this.zoom(1.4),
      "=": () => this.zoom(1.4),
      "-": () => this.zoom(1 / 1.4),
      0: () => this.reset(),
      b: () => this.setWindow(centre + (event.shiftKey ? 0.05 : -0.05) * width, width),
      c: () => this.setWindow(centre, width * (event.shiftKey ? 1.15 : 1 / 1.15)),
    };
    const action = away && event.shiftKey
      ? () => this.pan(60 * away[0], 60 * away[1])
      : actions[event.key] ?? actions[event.key.toLowerCase()];
    if (!action) return false;
    event.preventDefault();
    action();
    return true;
  }

  draw() {
    if (this.#drawing) return;
    this.#drawing = true;
    requestAnimationFrame(() => {
      this.#drawing = false;
      if (!this.volume || !this.element.clientWidth) return;
      this.#drawLayers();
      this.svg.replaceChildren(...this.boxes.flatMap((box) => this.#boxElements(box)));
      this.dispatchEvent(new Event("change"));
    });
  }

  // A box on the screen, as [left, top, right, bottom].
  edgesOf({ x, y, width, height }) {
    const [a, b] = [this.toScreen([x, y]), this.toScreen([x + width, y + height])];
    return [Math.min(a[0], b[0]), Math.min(a[1], b[1]), Math.max(a[0], b[0]), Math.max(a[1], b[1])];
  }

  #boxElements(box) {
    const [left, top, right, bottom] = this.edgesOf(box);
    const kind = box.kind + (this.slice < box.first || this.slice > box.last ? " away" : "");
    const elements = [svgElement("rect", { class: kind, x: left, y: top, width: right - left, height: bottom - top })];
    if (box.label) elements.push(svgElement("text", { class: kind, x: left, y: box.below ? bottom + 16 : top - 7 }, box.label));
    for (const cx of box.handles ? [left, right] : []) {
      for (const cy of [top, bottom]) elements.push(svgElement("circle", { class: kind, cx, cy, r: 3.5 }));
    }
    return elements;
  }

  #drawLayers() {
    const [width, height] = this.middle.map((half) => Math.round(2 * half * devicePixelRatio));
    if (this.canvas.width !== width || this.canvas.height !== height) Object.assign(this.canvas, { width, height });
    const context = this.canvas.getContext("2d");
    context.resetTransform();
    context.clearRect(0, 0, width, height);
    context.scale(devicePixelRatio, devicePixelRatio);
    context.transform(this.steps[0], 0, 0, this.steps[1], ...this.toScreen([0, 0]));
    for (const layer of this.layers(this.slice)) {
      if (layer.image) context.drawImage(layer.image, ...layer.extent);
      else this.#drawGreys(context, layer);
    }
  }

  // Windows only the part that is on the screen, so that the cost does not grow with the image.
  #drawGreys(context, { pixels, width, height, extent }) {
    const corners = [this.toStored([0, 0]), this.toStored(this.middle.map((half) => 2 * half))];
    const sizes = [extent[2] / width, extent[3] / height];
    const [[left, right], [top, bottom]] = [width, height].map((count, axis) => {
      const ends = corners.map((corner) => (corner[axis] - extent[axis]) / sizes[axis]);
      return [Math.floor(Math.min(...ends)) - 1, Math.ceil(Math.max(...ends)) + 1].map((end) => clamp(end, 0, count));
    });
    if (left === right || top === bottom) return;
    const image = new ImageData(right - left, bottom - top);
    const [out, greys] = [new Uint32Array(image.data.buffer), this.#greys];
    for (let row = top, i = 0; row < bottom; row++) {
      for (let at = row * width + left, end = row * width + right; at < end; at++) out[i++] = greys[pixels[at]];
    }
    Object.assign(scratch.canvas, { width: image.width, height: image.height });
    scratch.putImageData(image, 0, 0);
    const corner = [extent[0] + left * sizes[0], extent[1] + top * sizes[1]];
    context.drawImage(scratch.canvas, ...corner, image.width * sizes[0], image.height * sizes[1]);
  }

  #wheel(event) {
    event.preventDefault();
    if (!this.volume) return;
    const turn = event.deltaMode ? Math.sign(event.deltaY) : clamp(event.deltaY / WHEEL_PER_SLICE, -1, 1);
    if (event.ctrlKey || event.metaKey) this.zoom(1.25 ** -turn, this.pointOf(event));
    else this.scroll(turn);
  }

  #press(press) {
    if (!this.volume || !press.isPrimary || ![this.canvas, this.svg].some((part) => part.contains(press.target))) return;
    let last = press;
    const own = (event) => {
      const [across, down] = [event.clientX - last.clientX, event.clientY - last.clientY];
      const { centre, width } = this.window;
      last = event;
      if (press.pointerType === "touch") this.scroll(down / SWIPE_PER_SLICE);
      else if (press.button === 2) this.setWindow(centre + (width * down) / 300, width * 1.005 ** across);
      else this.pan(across, down);
    };
    const drag = (press.button === 0 && this.takeDrag(press)) || { move: own };
    const listening = new AbortController();
    const end = (event) => {
      listening.abort();
      drag.end?.(event);
    };
    this.element.setPointerCapture(press.pointerId);
    for (const [name, listener] of [["pointermove", drag.move], ["pointerup", end], ["pointercancel", end]]) {
      this.element.addEventListener(name, listener, { signal: listening.signal });
    }
  }
}
