// The threshold slider. Its counts were computed for every step when the report was written.
const steps = JSON.parse(document.getElementById("steps").textContent);
const slider = document.getElementById("threshold");
const cards = [...document.querySelectorAll(".card")];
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
    label.textContent = shown === total ? whole(total) : `${shown} of ${whole(total)} shown`;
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
  write({ marks: whole(steps.marks[step]), cases: whole(steps.cases[step]) });
  showTotals({ marks: steps.marks[step] });
}

function update() {
  const step = slider.valueAsNumber;
  const threshold = steps.thresholds[step] ?? Infinity;
  const text = step ? Number(threshold.toPrecision(4)) : "above all";
  write({ threshold: text });
  slider.setAttribute("aria-valuetext", text);
  for (const card of cards) {
    const kept = Number(card.dataset.score) >= threshold;
    if ("lesion" in card.dataset) document.getElementById(kept ? "hits" : "misses").append(card);
    else card.hidden = !kept;
  }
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
