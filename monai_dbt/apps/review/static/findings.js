// How findings look: as boxes in the views, and as the list beside them.
import { element } from "./page.js";

const ORIGINS = { known: "known", drawn: "added", mark: "" };

// The class that colours a finding.
export function kindOf({ verdict, origin, ignore }) {
  if (verdict) return { accepted: "lesion", rejected: "rejected", unsure: "ignored" }[verdict];
  return origin === "mark" ? "mark" : ignore ? "ignored" : "lesion";
}

export function drawnBox(finding, chosen) {
  const label = finding.title.replace(/[a-z ]/g, "") + ({ accepted: " ✓", rejected: " ✕", unsure: " ?" }[finding.verdict] ?? "");
  const handles = chosen && !finding.view.signed;
  return { ...finding, label, handles, below: finding.origin !== "mark", kind: kindOf(finding) + (chosen ? " chosen" : "") };
}

// The mark in the breast's other view that the detector paired with this one.
export function partnerOf(finding, findings) {
  return finding.pair && findings.find((other) => other.case === String(finding.pair_case) && other.pair === finding.pair);
}

function stateOf(finding) {
  if (finding.verdict && !(finding.origin === "drawn" && finding.verdict === "accepted")) return finding.verdict;
  return finding.open ? "to judge" : finding.ignore ? "ignored" : ORIGINS[finding.origin];
}

function factsOf(finding, volume, findings) {
  const sides = [finding.width, finding.height];
  const size = volume?.measured ? sides.map((side, axis) => side * volume.spacing[2 - axis]) : sides;
  const on = finding.view.findings.find((other) => other.id === finding.on);
  const partner = partnerOf(finding, findings);
  return [
    `${size.map(Math.round).join(" × ")} ${volume?.measured ? "mm" : "pixels"}`,
    volume?.slices.length !== 1 && `slice ${finding.slice}`,
    on && `on ${on.title.toLowerCase()}`,
    finding.weak && (finding.score === null ? "from earlier results" : "weaker"),
    partner && `pairs with a mark of ${partner.score.toPrecision(2)} in ${partner.view.label}`,
  ].filter(Boolean).join(" · ");
}

export function findingList(views, listed, chosen, hanging, choose) {
  const all = views.flatMap((view) => view.findings);
  return views.flatMap((view) => {
    const own = listed.filter((finding) => finding.view === view);
    const buttons = own.map((finding) => element(
      "button",
      { className: kindOf(finding), ariaPressed: finding === chosen, onclick: () => choose(finding) },
      element("span", {}, finding.title, finding.score === null ? "" : ` · ${finding.score.toPrecision(3)}`),
      element("span", { className: "verdict" }, stateOf(finding)),
      element("small", {}, factsOf(finding, hanging.paneOf(view.case)?.volume, all)),
    ));
    const note = !view.searched || !view.thresholded ? view.note : own.length ? "" : "No mark reaches the threshold.";
    const about = [view.case, view.spacing, view.note].filter(Boolean);
    return [
      element("h2", { title: about.join("\n") }, view.label, element("small", {}, view.signed ? "signed" : "")),
      ...buttons,
      element("p", { className: view.searched ? "hint" : "hint bad" }, note),
    ];
  });
}
