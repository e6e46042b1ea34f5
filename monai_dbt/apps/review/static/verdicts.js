// Sends a reader's actions one after another, and keeps those that can be undone. The page shows an exam only as the
// server last gave it, so whatever is on the screen is on the disk.
import { read } from "./page.js";

const histories = new Map(); // by exam, so that undo still works after a look at another one
let queue = Promise.resolve();
let unsent = 0;
addEventListener("beforeunload", (event) => unsent && event.preventDefault());

export const boxOf = ({ x, y, width, height, slice }) => ({ x, y, width, height, slice });

// A change of a finding's box or verdict; with null, back to how the tables have it.
export function change(finding, update) {
  const after = update && { ...boxOf(finding), verdict: finding.verdict, ...update };
  return { case: finding.case, finding: finding.id, before: finding.saved, after };
}

const inverse = ({ changes, signed }) => ({
  changes: changes.map((each) => ({ ...each, before: each.after, after: each.before })),
  signed: Object.fromEntries(Object.entries(signed).map(([name, value]) => [name, !value])),
});

export class Verdicts {
  onchange = () => {};

  static settled() {
    return queue;
  }

  static async open(name) {
    await queue;
    return new Verdicts(await read("exam", { case: name }));
  }

  constructor(exam) {
    this.name = exam.views[0].case;
    if (!histories.has(this.name)) histories.set(this.name, { done: [], undone: [] });
    this.history = histories.get(this.name);
    this.#take(exam);
  }

  get findings() {
    return this.exam.views.flatMap((view) => view.findings);
  }

  // `make` is called when its turn comes, so that it sees what the actions before it did. It may give nothing.
  act(make) {
    return this.#inTurn(async () => {
      const action = make();
      if (!action) return;
      this.history.done.push(await this.#send(action));
      this.history.undone.length = 0;
    });
  }

  // Gives the action that reversed the last one.
  undo(again = false) {
    const [from, to] = again ? [this.history.undone, this.history.done] : [this.history.done, this.history.undone];
    return this.#inTurn(async () => {
      if (!from.length) return null;
      to.push(await this.#send(inverse(from.pop())));
      return to.at(-1);
    });
  }

  refresh() {
    return this.#inTurn(() => {}, 0);
  }

  #send(action) {
    return read("action", {}, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(action) });
  }

  #inTurn(work, weight = 1) {
    unsent += weight;
    const done = queue.then(work).finally(async () => {
      unsent -= weight;
      const exam = await read("exam", { case: this.name });
      if (weight || JSON.stringify(exam) !== this.text) this.#take(exam);
    });
    queue = done.catch(() => {});
    return done;
  }

  #take(exam) {
    [this.exam, this.text] = [exam, JSON.stringify(exam)];
    const counts = { Mark: 0, Lesion: 0 };
    for (const view of exam.views) {
      for (const finding of view.findings) Object.assign(finding, { case: view.case, key: `${finding.id} ${view.case}`, view });
    }
    for (const finding of this.findings.sort((a, b) => a.weak - b.weak)) {
      const noun = finding.origin === "mark" ? "Mark" : "Lesion";
      finding.title = `${noun} ${++counts[noun]}`;
    }
    this.onchange();
  }
}
