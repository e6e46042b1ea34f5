// Shows the worklist or, where the address names a case, its exam.
import { Exam } from "./exam.js";
import { find, tell } from "./page.js";
import { Verdicts } from "./verdicts.js";
import { loadWorklist, openNextUnsigned } from "./worklist.js";

let exam = null;
let visits = 0;

async function route() {
  const name = new URLSearchParams(location.hash.slice(1)).get("case");
  const visit = ++visits;
  exam?.close();
  exam = null;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  try {
    const verdicts = name === null ? null : await Verdicts.open(name);
    if (!verdicts) await Verdicts.settled().then(loadWorklist);
    if (visit !== visits) return;
    find("#worklist").hidden = Boolean(verdicts);
    find("#exam").hidden = !verdicts;
    if (verdicts) exam = new Exam(verdicts);
    else document.title = "Review";
    if (verdicts && visit === 1) await loadWorklist();
  } catch (error) {
    tell(error.message);
  }
}

addEventListener("hashchange", route);
addEventListener("keydown", (event) => {
  if (find("dialog[open]") || (!exam && event.target.matches("input, select"))) return;
  tell();
  if (exam) exam.takeKey(event);
  else if (event.key === "n" && !find("#worklist").hidden) openNextUnsigned();
});
find("#exam").addEventListener("click", (event) => {
  exam?.commands[event.target.closest("[data-do]")?.dataset.do]?.(event);
  if (event.detail) document.activeElement.blur(); // After a click, Enter and the arrows belong to the views again.
});
addEventListener("pointerdown", () => tell()); // A message stays until the reader does something else.
route();
