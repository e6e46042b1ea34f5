// The list of exams, with its filters.
import { addressOf, element, find, plural, read, showNotes } from "./page.js";

const ROWS_AT_ONCE = 200;
const FILTERS = {
  "": () => true,
  unsigned: (exam) => exam.state !== "signed",
  unread: (exam) => exam.state === "unread",
  started: (exam) => exam.state === "started",
  signed: (exam) => exam.state === "signed",
  marked: (exam) => exam.marks > 0,
  unmarked: (exam) => exam.marks === 0 && !exam.unsearched,
  lesions: (exam) => exam.lesions > 0,
  unsearched: (exam) => exam.unsearched > 0,
};
let exams = [];
let chosen = [];
let shown = ROWS_AT_ONCE;

export async function loadWorklist() {
  const worklist = await read("worklist");
  exams = worklist.exams;
  find("#worklist h1").textContent = worklist.title;
  find("#out").textContent = worklist.out;
  showNotes(find("#worklist .notes"), worklist.notes);
  const [signed, started] = [FILTERS.signed, FILTERS.started].map((filter) => exams.filter(filter).length);
  Object.assign(find("progress"), { max: exams.length, value: signed });
  find("#progress span").textContent = `${signed.toLocaleString("en")} of ${plural(exams.length, "exam")} signed, ${started} started`;
  render();
}

// The exam before or after the one that holds a case, in the list as it was last shown.
export function neighbour(name, offset) {
  return chosen[chosen.findIndex((exam) => exam.cases.includes(name)) + offset];
}

export function openNextUnsigned() {
  const exam = chosen.find(FILTERS.unsigned);
  if (exam) location.hash = addressOf(exam.cases[0]);
}

function marksText({ marks, unsearched, cases }) {
  if (unsearched === cases.length) return [element("span", { className: "bad" }, "not searched")];
  const rest = unsearched ? element("small", { className: "bad" }, ` (${plural(unsearched, "view")} not searched)`) : "";
  return [marks === null ? "no threshold" : String(marks || "none"), rest];
}

function row(exam) {
  const link = element("a", { href: addressOf(exam.cases[0]) }, exam.name);
  const cells = [[link], [exam.views.join(" · ")], [exam.score?.toPrecision(3) ?? "–"], marksText(exam), [String(exam.lesions || "–")]];
  const state = element("td", { className: exam.state }, exam.state);
  const onclick = (event) => event.target === link || link.click();
  return element("tr", { onclick }, ...cells.map((content) => element("td", {}, ...content)), state);
}

function render() {
  const text = find("#search").value.trim().toLowerCase();
  chosen = exams
    .filter(FILTERS[find("#by-state").value])
    .filter(FILTERS[find("#by-content").value])
    .filter((exam) => [exam.name, ...exam.cases].some((name) => name.toLowerCase().includes(text)));
  find("#worklist tbody").replaceChildren(...chosen.slice(0, shown).map(row));
  find("#listed").textContent = `${chosen.length > shown ? `The first ${shown} of ` : ""}${plural(chosen.length, "exam")}, by falling score.`;
  find("#more").hidden = chosen.length <= shown;
  find("#start").disabled = !chosen.some(FILTERS.unsigned);
}

find("#filters").addEventListener("input", () => {
  shown = ROWS_AT_ONCE;
  render();
});
find("#more").addEventListener("click", () => {
  shown += 5 * ROWS_AT_ONCE;
  render();
});
find("#start").addEventListener("click", openNextUnsigned);
