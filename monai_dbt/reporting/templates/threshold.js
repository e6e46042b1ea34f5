// The threshold slider. Its counts were computed for every step when the report was written.
const steps = JSON.parse(document.getElementById("steps").textContent);
const slider = document.getElementById("threshold");
const scoreOf = (card) => Number(card.dataset.score ?? -Number.MAX_VALUE);
const cards = [...document.querySelectorAll(".card")].sort((a, b) => scoreOf(b) - scoreOf(a));
const whole = (number) => number.toLocaleString("en");

function write(counts) {
  for (const [name, text] of Object.entries(counts)) {
    document.querySelector(`[data-count="${name}"]`).textContent = text;
  }
}

function showTotals(totals) {
  for (const label of document.querySelectorAll("[data-shown]")) {
    const shown = document.getElementById(label.dataset.shown).querySelectorAll(".card:not([hidden])").length;
    const total = totals[label.dataset.shown];
    label.textContent = shown === total ? whole(total) : `${shown} of ${whole(total)} pictured`;
  }
}

function showEvaluation(step) {
  const sensitivity = steps.found[step] / steps.targets;
  const rate = steps.false[step] / steps.volumes;
  write({
    found: whole(steps.found[step]),
    sensitivity: (100 * sensitivity).toFixed(1),
    false: whole(steps.false[step]),
    rate: rate.toFixed(2),
  });
  const hits = steps.lesionsFound[step];
  showTotals({ hits, misses: steps.lesions - hits, false: steps.false[step] });
  const point = document.getElementById("operating-point");
  point.hidden = rate > steps.chartEnd;
  point.style.left = `${(100 * rate) / steps.chartEnd}%`;
  point.style.bottom = `${100 * sensitivity}%`;
}

function showPrediction(step) {
  write({ marks: whole(steps.marks[step]), exams: whole(steps.exams[step]) });
  showTotals({ marks: steps.marks[step] });
}

// Each view lists the steps from which its best marks are kept; `more` says that it has further marks.
const exams = [...document.querySelectorAll("#exams tbody")].map((exam) => ({
  cell: exam.querySelector(".total"),
  views: [...exam.querySelectorAll("[data-steps]")].map((cell) => ({
    cell,
    steps: JSON.parse(cell.dataset.steps),
    more: "more" in cell.dataset,
  })),
}));

function showCount(cell, views, step) {
  const kept = views.map((view) => view.steps.filter((first) => first <= step).length);
  const count = kept.reduce((a, b) => a + b, 0);
  const more = views.some((view, i) => view.more && kept[i] === view.steps.length);
  const text = count ? `${count}${more ? " or more" : ""}` : "none";
  if (cell.textContent !== text) cell.textContent = text;
  cell.classList.toggle("reached", count > 0);
}

function update() {
  const step = slider.valueAsNumber;
  const threshold = steps.thresholds[step] ?? Infinity;
  const text = step ? Number(threshold.toPrecision(4)) : "above all";
  write({ threshold: text });
  slider.setAttribute("aria-valuetext", text);
  for (const card of cards) {
    const kept = scoreOf(card) >= threshold;
    if (!("lesion" in card.dataset)) card.hidden = !kept;
    else {
      document.getElementById(kept ? "hits" : "misses").append(card);
      card.querySelector(".kind").textContent = kept ? "Hit" : "Miss";
    }
  }
  for (const { cell, views } of exams) {
    if (cell) showCount(cell, views, step);
    for (const view of views) showCount(view.cell, [view], step);
  }
  for (const stop of document.querySelectorAll("[data-step]")) stop.ariaPressed = Number(stop.dataset.step) === step;
  (steps.found ? showEvaluation : showPrediction)(step);
}

for (const button of document.querySelectorAll("[data-step]")) {
  button.addEventListener("click", () => {
    slider.value = button.dataset.step;
    update();
  });
}
if (slider) {
  slider.addEventListener("input", update);
  update();
}
