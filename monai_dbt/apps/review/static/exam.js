// Reading one exam: what each key and button does.
import { boxInMiddle, dragBox, isUnder, nudged } from "./boxes.js";
import { drawnBox, findingList, partnerOf } from "./findings.js";
import { Hanging } from "./hanging.js";
import { addressOf, ask, element, find, plural, showNotes, tell } from "./page.js";
import { change } from "./verdicts.js";
import { neighbour } from "./worklist.js";

const REFRESH_MS = 3000; // for what another tab does
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEYS = {
  a: "accept", r: "reject", u: "unsure", delete: "clear", backspace: "clear", l: "draw", m: "toSlice", z: "undo",
  j: "next", k: "previous", s: "sign", w: "weak", h: "hide", f: "alone", x: "actualSize", 0: "reset", "?": "help",
  n: "nextExam", p: "previousExam", q: "worklist", escape: "cancel", arrowleft: "left", arrowright: "right",
};
const shown = { weak: false }; // kept from exam to exam

export class Exam {
  #chosenKey = null;
  #drawing = false;
  #hidden = false;
  #signing = null;
  #dragged = null; // {key, case, box} while the pointer holds one

  constructor(verdicts) {
    this.verdicts = verdicts;
    this.hanging = new Hanging(verdicts.exam.views);
    for (const pane of this.hanging.panes) pane.viewer.takeDrag = (press) => this.#takeDrag(pane, press);
    verdicts.onchange = () => this.#render();
    this.refreshing = setInterval(() => document.hidden || verdicts.refresh().catch((error) => tell(error.message)), REFRESH_MS);
    document.title = find("#exam h1").textContent = verdicts.exam.name;
    this.#say("");
    this.#render();
    this.hanging.open().then(() => {
      if (this.closed) return;
      const ranked = this.#listed.sort((a, b) => b.open - a.open || (b.score ?? -Infinity) - (a.score ?? -Infinity) || 0);
      for (const pane of this.hanging.panes) {
        const first = ranked.find((finding) => finding.case === pane.name);
        if (first) pane.reveal(first);
      }
      this.#choose(ranked.find((finding) => finding.open));
    });
  }

  close() {
    this.closed = true;
    this.verdicts.onchange = () => {};
    clearInterval(this.refreshing);
    this.hanging.close();
  }

  commands = {
    accept: () => this.#edit(() => ({ verdict: "accepted" })),
    reject: () => this.#edit((finding) => (finding.origin === "drawn" ? null : { verdict: "rejected" })),
    unsure: () => this.#edit(() => ({ verdict: "unsure" })),
    clear: () => this.#edit(() => null),
    toSlice: () => {
      const slice = this.#paneOf(this.#chosen)?.viewer.slice;
      this.#edit(() => ({ slice }));
    },
    draw: () => this.#setDrawing(!this.#drawing),
    undo: async (event) => {
      const [first] = (await this.#saving(this.verdicts.undo(event.shiftKey)))?.changes ?? [];
      if (first && !this.closed) this.#choose(this.#finding(`${first.finding} ${first.case}`));
    },
    sign: (event) => {
      const panes = event.shiftKey ? [this.hanging.active] : this.hanging.panes;
      this.#signing ??= this.#sign(panes).finally(() => (this.#signing = null));
    },
    next: () => this.#step(1),
    previous: () => this.#step(-1),
    cancel: () => (this.#drawing ? this.#setDrawing(false) : this.#choose(null)),
    weak: () => {
      shown.weak = !shown.weak;
      this.#render();
    },
    hide: () => {
      this.#hidden = !this.#hidden;
      this.#render();
    },
    left: () => this.hanging.activateNeighbour(-1),
    right: () => this.hanging.activateNeighbour(1),
    alone: () => this.hanging.toggleAlone(),
    reset: () => this.hanging.reset(),
    actualSize: () => {
      const { viewer, volume } = this.hanging.active;
      if (volume) viewer.zoom(1 / Math.abs(viewer.steps[0] * devicePixelRatio));
      if (this.#paneOf(this.#chosen) === this.hanging.active) this.hanging.active.reveal(this.#chosen);
    },
    help: () => ask(find("#help")),
    nextExam: () => this.#leave(neighbour(this.verdicts.name, 1)),
    previousExam: () => this.#leave(neighbour(this.verdicts.name, -1)),
    worklist: () => this.#leave(),
  };

  takeKey(event) {
    const [key, direction, pane] = [event.key.toLowerCase(), ARROWS[event.key], this.hanging.active];
    const command = this.commands[KEYS[key]];
    if ((event.ctrlKey || event.metaKey) && key !== "z") return;
    if (this.#signing && !["n", "p", "q"].includes(key)) return; // It was meant for the question that is on its way.
    if (direction && event.shiftKey && this.#paneOf(this.#chosen) === pane) {
      this.#edit((finding) => nudged(pane.viewer, finding, direction, event.altKey));
    } else if (event.altKey) return;
    else if (key === "enter" && this.#drawing && pane.volume) this.#add(pane, boxInMiddle(pane.viewer));
    else if (/^[1-5]$/.test(key)) this.hanging.choose(key - 1);
    else if (event.repeat && key === "s") return; // A held key would sign and reopen in turn.
    else if (command && !(direction && event.shiftKey)) command(event);
    else if (!pane.viewer.takeKey(event)) return;
    else if (["+", "="].includes(key) && this.#paneOf(this.#chosen) === pane) pane.reveal({ ...this.#chosen, slice: pane.viewer.slice });
    event.preventDefault();
  }

  get #listed() {
    return this.verdicts.findings.filter((finding) => !finding.weak || finding.saved || shown.weak);
  }

  get #chosen() {
    return this.#listed.find((finding) => finding.key === this.#chosenKey);
  }

  #finding(key) {
    return this.verdicts.findings.find((finding) => finding.key === key);
  }

  #paneOf(finding) {
    const pane = this.hanging.paneOf(finding?.case);
    return pane?.volume && pane;
  }

  #viewOf(pane) {
    return this.verdicts.exam.views.find((view) => view.case === pane.name);
  }

  #choose(finding, jump = true) {
    this.#chosenKey = finding?.key;
    if (jump && this.#paneOf(finding)) {
      const partner = partnerOf(finding, this.#listed);
      this.hanging.activate(this.#paneOf(finding));
      for (const each of [finding, partner]) this.#paneOf(each)?.reveal(each);
    }
    this.#hidden = false;
    this.#render();
    find("#findings [aria-pressed=true]")?.scrollIntoView({ block: "nearest" });
  }

  #step(offset) {
    const place = this.#listed.indexOf(this.#chosen);
    this.#choose(this.#listed.at(place < 0 ? Math.min(offset, 0) : (place + offset) % this.#listed.length));
  }

  // Goes to another exam or, with none, to the worklist.
  async #leave(exam) {
    await this.#signing;
    location.hash = exam ? addressOf(exam.cases[0]) : "";
  }

  #say(text) {
    if (!this.closed) find("#saved").textContent = text;
  }

  async #saving(work) {
    this.#say("Saving…");
    try {
      const result = await work;
      this.#say("All is saved.");
      return result;
    } catch (error) {
      this.#say("");
      tell(`Not saved. ${error.message}`);
    }
  }

  // Changes the chosen finding. `update` gives its new fields, or null to take the reader's verdict away.
  #edit(update) {
    const key = this.#chosenKey;
    if (!key) return tell("Choose a finding first, with J or a click.");
    return this.#saving(this.verdicts.act(() => {
      const finding = this.#finding(key);
      const fields = finding && update(finding);
      return (fields || finding?.saved) && { changes: [change(finding, fields)] };
    }));
  }

  #setDrawing(drawing) {
    this.#drawing = drawing;
    this.#hidden = false;
    this.#say(drawing ? "Drag a box on its central slice, or press Enter." : "");
    this.#render();
  }

  async #add(pane, box) {
    const id = `drawn-${crypto.randomUUID().slice(0, 8)}`;
    const lesion = { ...box, id, case: pane.name, slice: pane.viewer.slice, verdict: "accepted", saved: null };
    this.#chosenKey = `${id} ${pane.name}`;
    this.#setDrawing(false);
    await this.#saving(this.verdicts.act(() => ({ changes: [change(lesion, {})] })));
    if (!this.closed) this.#choose(this.#chosen, false);
  }

  #takeDrag(pane, press) {
    const { viewer } = pane;
    const under = this.#hidden ? [] : this.#listed.filter((each) => each.case === pane.name && isUnder(viewer, each, viewer.pointOf(press)));
    const held = !this.#drawing && under.includes(this.#chosen) ? this.#chosen : null;
    if (!this.#drawing && (!held || held.view.signed)) {
      const nearest = under.sort((a, b) => Math.abs(a.slice - viewer.slice) - Math.abs(b.slice - viewer.slice))[0];
      if (nearest) this.#choose(nearest, false);
      return null;
    }
    const show = (box) => {
      this.#dragged = box && { key: held?.key, case: pane.name, box };
      this.#render();
    };
    return dragBox(viewer, press, held, show, async (box) => {
      if (box) await (held ? this.#edit(() => box) : this.#add(pane, box));
      if (!this.closed) show(null);
    });
  }

  // Signs the views that can be seen, or reopens them if all are signed.
  async #sign(panes) {
    if (!this.hanging.ready) return;
    await this.verdicts.refresh().catch(() => {});
    const unsigned = panes.filter((pane) => !pane.failed && !this.#viewOf(pane).signed);
    const touched = unsigned.length ? unsigned : panes.filter((pane) => this.#viewOf(pane).signed);
    if (!touched.length) return tell("A view that cannot be shown cannot be signed.");
    const open = unsigned.flatMap((pane) => this.#viewOf(pane).findings.filter((finding) => finding.open));
    const doubts = [
      open.length && `${plural(open.length, "mark")} without a verdict. Left as unsure, a mark is taught neither as a lesion nor as normal.`,
      ...unsigned.map(({ seen, volume: { slices }, view }) => 2 * seen.size < slices.length && `${view.label}: you have seen ${seen.size} of its ${plural(slices.length, "slice")}.`),
      ...panes.map(({ failed, view }) => unsigned.length && failed && `${view.label} cannot be shown, and stays unread.`),
    ].filter(Boolean);
    const verdict = doubts.length ? await confirmSigning(doubts, open.length > 0) : "unsure";
    if (!verdict) return;
    const signed = Object.fromEntries(touched.map((pane) => [pane.name, unsigned.length > 0]));
    await this.#saving(this.verdicts.act(() => ({ changes: open.map((finding) => change(finding, { verdict })), signed })));
  }

  #render() {
    const [listed, chosen, dragged, { views }] = [this.#listed, this.#chosen, this.#dragged, this.verdicts.exam];
    for (const { name, viewer } of this.hanging.panes) {
      const own = listed.filter((finding) => finding.case === name && !this.#hidden);
      viewer.boxes = own.map((finding) => ({ ...drawnBox(finding, finding === chosen), ...(finding.key === dragged?.key && dragged.box) }));
      if (dragged?.case === name && !dragged.key) viewer.boxes.push({ ...dragged.box, kind: "lesion chosen" });
      viewer.draw();
    }
    find("#findings").replaceChildren(...findingList(views, listed, chosen, this.hanging, (finding) => this.#choose(finding)));
    showNotes(find("#exam .notes"), this.verdicts.exam.notes);
    find("#panes").classList.toggle("drawing", this.#drawing);
    const button = (name) => find(`[data-do=${name}]`);
    const locked = !chosen || chosen.view.signed;
    const signed = views.some((view) => view.signed) && views.every((view) => view.signed || this.hanging.paneOf(view.case)?.failed);
    for (const [name, pressed] of Object.entries({ draw: this.#drawing, weak: shown.weak, hide: !this.#hidden })) button(name).ariaPressed = pressed;
    for (const name of ["accept", "reject", "unsure"]) button(name).disabled = locked;
    button("clear").disabled = locked || !chosen.saved;
    button("draw").disabled = signed;
    button("undo").disabled = !this.verdicts.history.done.length;
    button("sign").classList.toggle("main", !signed);
    button("sign").firstChild.textContent = signed ? "Signed. Reopen" : "Sign as read";
  }
}

// Gives the verdict for the marks that have none, or nothing if the reader goes back.
function confirmSigning(doubts, marksAreOpen) {
  const dialog = find("#signing");
  dialog.querySelector("ul").replaceChildren(...doubts.map((doubt) => element("li", {}, doubt)));
  dialog.querySelector("[value=rejected]").hidden = !marksAreOpen;
  dialog.querySelector(".main span").textContent = marksAreOpen ? "Leave unsure and sign" : "Sign";
  dialog.onkeydown = (event) => {
    if (!dialog.open) return; // A closed dialog keeps the focus for a moment.
    event.stopPropagation();
    if (marksAreOpen && event.key === "r" && !event.ctrlKey && !event.metaKey) dialog.close("rejected");
  };
  return ask(dialog);
}
