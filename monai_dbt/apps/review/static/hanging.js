// The views of an exam side by side: the right breast on the left, chest wall to chest wall, all at one scale.
import { element, find, read } from "./page.js";
import { MOST_HALVINGS, Slices } from "./slices.js";
import { Viewer, clamp } from "./viewer.js";

const LAYOUTS = [
  ["All", () => true],
  ["CC", (view) => view.projection === "cc"],
  ["MLO", (view) => view.projection === "mlo"],
  ["Right", (view) => view.side === "right"],
  ["Left", (view) => view.side === "left"],
];
const MOST_ACROSS = 4;

// One view on the screen.
class Pane {
  seen = new Set();
  fittedHalvings = 0;

  constructor(view, slices) {
    Object.assign(this, { view, slices, name: view.case });
    this.title = element("p", { className: "name", title: view.case }, view.label);
    this.place = element("p", { className: "place" }, "Opening…");
    this.trouble = element("p", { className: "trouble" });
    this.picker = element("input", { type: "range", min: 0, hidden: true, tabIndex: -1, ariaLabel: `Slice of ${view.label}` });
    this.element = element("div", { className: `pane ${view.side ?? ""}` }, this.title, this.place, this.trouble, this.picker);
    this.viewer = new Viewer(this.element);
    this.viewer.layers = (slice) => {
      const layer = slices.get(this, slice, this.halvings);
      if (layer) this.seen.add(slice);
      return layer ? [layer] : [];
    };
    this.viewer.addEventListener("change", () => this.#describe());
    this.picker.addEventListener("input", () => this.viewer.goTo(this.volume.slices[this.picker.valueAsNumber]));
  }

  get volume() {
    return this.viewer.volume;
  }

  // How often the slices can be halved and still have a pixel for each of the screen's.
  get halvings() {
    const finest = Math.max(...this.viewer.steps.map(Math.abs)) * devicePixelRatio;
    return clamp(Math.floor(-Math.log2(finest)), 0, MOST_HALVINGS);
  }

  async open() {
    try {
      this.viewer.show(await read("volume", { case: this.name }));
      Object.assign(this.picker, { max: this.volume.slices.length - 1, hidden: this.volume.slices.length === 1 });
      this.title.append(element("small", {}, ` ${this.volume.note}`));
    } catch (error) {
      this.place.textContent = "";
      this.fail(error.message);
    }
  }

  fail(reason) {
    this.failed = true;
    this.trouble.textContent = reason;
  }

  arrived(slice) {
    if (slice === this.viewer.slice) this.viewer.draw();
    else this.#describe();
  }

  // Goes to a box's slice, and pans to it if it is out of sight.
  reveal(box) {
    if (!this.volume) return;
    const [left, top, right, bottom] = this.viewer.edgesOf(box);
    const [across, down] = this.viewer.middle;
    if (across && (left < 0 || top < 0 || right > 2 * across + 1 || bottom > 2 * down + 1)) {
      this.viewer.pan(across - (left + right) / 2, down - (top + bottom) / 2);
    }
    this.viewer.goTo(clamp(box.slice, 0, this.volume.shape[0] - 1));
  }

  #describe() {
    const { viewer, halvings, volume: { slices } } = this;
    const [layer, count] = [this.slices.get(this, viewer.slice, halvings), this.slices.countOf(this, halvings)];
    const parts = [
      slices.length > 1 && `slice ${viewer.slice} of 0–${slices.length - 1}`,
      `${Math.round(100 * Math.abs(viewer.steps[0]) * devicePixelRatio)}%`,
      !layer ? "loading" : layer.halvings > halvings ? "not yet sharp" : count < slices.length && `${count} loaded`,
    ];
    this.place.textContent = parts.filter(Boolean).join(" · ");
    this.picker.value = slices.indexOf(viewer.slice);
  }
}

export class Hanging {
  #slices = new Slices();
  #layout = 0;
  #alone = false;
  #resizing = new ResizeObserver(() => this.fit());

  constructor(views) {
    this.panes = views.map((view) => new Pane(view, this.#slices));
    this.active = this.panes[0];
    for (const pane of this.panes) {
      for (const name of ["pointerdown", "wheel"]) {
        pane.element.addEventListener(name, () => this.activate(pane), { capture: true, passive: true });
      }
      pane.element.addEventListener("dblclick", () => this.toggleAlone());
      pane.viewer.addEventListener("change", () => this.#plan());
    }
    find("#panes").replaceChildren(...this.panes.map((pane) => pane.element));
    this.#arrange();
  }

  async open() {
    await Promise.all(this.panes.map((pane) => pane.open()));
    this.ready = true;
    this.#resizing.observe(find("#panes"));
    this.fit();
  }

  close() {
    this.#resizing.disconnect();
    this.#slices.close();
    find("#panes").replaceChildren();
  }

  get shown() {
    return this.panes.filter((pane) => !pane.element.hidden);
  }

  paneOf(name) {
    return this.panes.find((pane) => pane.name === name);
  }

  activate(pane) {
    this.active = pane;
    if (pane.element.hidden) {
      if (!LAYOUTS[this.#layout][1](pane.view)) this.#layout = 0;
      this.#arrange();
    }
    for (const each of this.panes) each.element.classList.toggle("active", each === pane);
  }

  activateNeighbour(offset) {
    const panes = this.#alone ? this.panes : this.shown;
    this.activate(panes.at((panes.indexOf(this.active) + offset) % panes.length));
  }

  choose(layout) {
    const panes = this.panes.filter((pane) => LAYOUTS[layout][1](pane.view));
    if (!panes.length) return;
    if (!panes.includes(this.active)) this.active = panes[0];
    [this.#layout, this.#alone] = [layout, false];
    this.#arrange();
  }

  toggleAlone() {
    this.#alone = !this.#alone;
    this.#arrange();
  }

  reset() {
    for (const pane of this.panes) pane.viewer.setWindow(0.5, 1);
    this.fit();
  }

  fit() {
    const panes = this.shown.filter((pane) => pane.volume);
    const scale = Math.min(...panes.map(({ viewer, volume }) => viewer.scaleToFit(volume.field)));
    const bothSides = ["left", "right"].every((side) => panes.some((pane) => pane.view.side === side));
    for (const pane of panes) {
      const { viewer, volume, view } = pane;
      viewer.fit(volume.field, scale);
      const room = viewer.middle[0] - (volume.field[2] * Math.abs(viewer.steps[0])) / 2;
      if (bothSides) viewer.pan(room * ({ right: 1, left: -1 }[view.side] ?? 0), 0);
      pane.fittedHalvings = pane.halvings;
    }
  }

  #plan() {
    if (this.ready) this.#slices.plan(this.shown.filter((pane) => pane.volume), this.active);
  }

  #arrange() {
    for (const pane of this.panes) {
      pane.element.hidden = this.#alone ? pane !== this.active : !LAYOUTS[this.#layout][1](pane.view);
    }
    find("#panes").style.gridTemplateColumns = `repeat(${Math.min(this.shown.length, MOST_ACROSS)}, minmax(0, 1fr))`;
    const buttons = LAYOUTS.map(([name, includes], layout) => element("button", {
      onclick: () => this.choose(layout),
      title: `Key ${layout + 1}`,
      ariaPressed: layout === this.#layout && !this.#alone,
      disabled: !this.panes.some((pane) => includes(pane.view)),
    }, name));
    buttons.push(element("button", { onclick: () => this.toggleAlone(), title: "Key F", ariaPressed: this.#alone }, "One"));
    find("#layouts").replaceChildren(...(this.panes.length > 1 ? buttons : []));
    this.activate(this.active);
    this.fit();
  }
}
