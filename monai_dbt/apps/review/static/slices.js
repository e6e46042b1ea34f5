// Loads the slices of an exam ahead of the reader, the nearest first, within a fixed amount of memory.
import { request } from "./page.js";

const MOST_BYTES = 720e6; // A volume of 70 x 2457 x 1890 fits at full resolution, even if the breast fills it.
const COARSE_AHEAD = 8; // In a zoomed view, this many slices either way come coarsely first, which is sooner.
const AT_ONCE = 3;
export const MOST_HALVINGS = 3;

const keyOf = (pane, slice, halvings) => `${slice} ${halvings} ${pane.name}`;

export class Slices {
  #loaded = new Map();
  #asked = new Set(); // on their way, or failed
  #waiting = [];
  #wanted = new Set();
  #fullBytes = new Map(); // by pane: the most that one of its slices takes at full resolution
  #replan;
  #busy = 0;
  #closing = new AbortController();

  // The slice at this resolution or, until that is here, at the nearest other one.
  get(pane, slice, halvings) {
    const others = [0, -1, -2, -3, 1, 2, 3].map((step) => this.#loaded.get(keyOf(pane, slice, halvings + step)));
    return others.find(Boolean);
  }

  countOf(pane, halvings) {
    return pane.volume.slices.filter((slice) => this.#loaded.has(keyOf(pane, slice, halvings))).length;
  }

  plan(panes, active) {
    this.#replan = () => this.plan(panes, active);
    const wishes = panes.flatMap((pane) => {
      const { slices } = pane.volume;
      const [here, needed] = [slices.indexOf(pane.viewer.slice), pane.halvings];
      return slices.flatMap((slice, place) => {
        const away = Math.abs(place - here);
        const wish = (halvings, distance) => ({ pane, slice, halvings, distance, key: keyOf(pane, slice, halvings) });
        const sharp = wish(needed, away * (pane === active ? 1 : 4));
        const bridge = pane.fittedHalvings > needed && away <= COARSE_AHEAD && !this.get(pane, slice, needed);
        return bridge ? [wish(pane.fittedHalvings, sharp.distance / 4), sharp] : [sharp];
      });
    });
    let room = MOST_BYTES;
    this.#waiting = wishes
      .sort((a, b) => a.distance - b.distance)
      .filter(({ pane, halvings }) => (room -= (this.#fullBytes.get(pane) ?? 0) / 4 ** halvings) > 0);
    this.#wanted = new Set(this.#waiting.map((wish) => wish.key));
    this.#fetchMore();
  }

  close() {
    this.#closing.abort();
    this.#loaded.clear();
  }

  #fetchMore() {
    while (this.#busy < AT_ONCE && this.#waiting.length && !this.#closing.signal.aborted) {
      const wish = this.#waiting.shift();
      if (!this.#loaded.has(wish.key) && !this.#asked.has(wish.key)) this.#fetch(wish);
    }
  }

  async #fetch({ pane, slice, halvings, key }) {
    this.#busy++;
    this.#asked.add(key);
    try {
      const response = await request("slice", { case: pane.name, slice, halvings }, { signal: this.#closing.signal });
      const pixels = new Uint16Array(await response.arrayBuffer());
      this.#loaded.set(key, { ...JSON.parse(response.headers.get("X-Layout")), pixels, halvings });
      this.#asked.delete(key);
      this.#fullBytes.set(pane, Math.max(this.#fullBytes.get(pane) ?? 0, pixels.byteLength * 4 ** halvings));
      this.#makeRoom();
      pane.arrived(slice);
    } catch (error) {
      if (error.name !== "AbortError") pane.fail(error.message);
    }
    this.#busy--;
    this.#replan();
  }

  #makeRoom() {
    let bytes = [...this.#loaded.values()].reduce((sum, { pixels }) => sum + pixels.byteLength, 0);
    for (const [key, { pixels }] of this.#loaded) {
      if (bytes > MOST_BYTES && !this.#wanted.has(key) && this.#loaded.delete(key)) bytes -= pixels.byteLength;
    }
  }
}
