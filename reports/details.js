// The panel that shows the selected partition or gap. The timeline hears of it through two events.

const panel = byId("details");
let selected = null;
let opener = null;

const isGap = (item) => "gap" in item;

function select(item) {
  selected = item;
  panel.hidden = !item;
  panel.replaceChildren(...(item ? (isGap(item) ? gapDetails(item) : callDetails(item)) : []).filter(Boolean));
  panel.scrollTop = 0;
  document.dispatchEvent(new Event("selected"));
}

function closeDetails() {
  const hadFocus = panel.contains(document.activeElement);
  select(null);
  if (hadFocus) opener?.focus({ preventScroll: true });
}

function pickButton(item, ...label) {
  const onclick = (event) => {
    if (!panel.contains(event.target)) opener = event.target;
    select(item);
    panel.focus({ preventScroll: true });
  };
  return element("button", { className: "plain pick", onclick }, ...label);
}

function detailsHead(title, facts) {
  const reveal = () => document.dispatchEvent(new Event("reveal"));
  return element(
    "div",
    { className: "toolbar" },
    element("h3", {}, title),
    element("span", { className: "muted" }, facts.filter(Boolean).join(" · ")),
    element(
      "span",
      { className: "group" },
      data.timeline && element("button", { onclick: reveal }, "Show on the timeline"),
      element("button", { onclick: closeDetails }, "Close"),
    ),
  );
}

// Parts are {colour, label, meaning, ms, estimated, beside}. Those beside the others stay out of the bar.
function partsAndLines(parts, seqs, explain) {
  const bar = element("div", { className: "bar" });
  for (const part of parts.filter((each) => !each.beside)) {
    const piece = element("span", { className: `c-${part.colour}${part.estimated ? " estimated" : ""}` });
    piece.style.flex = `${part.ms} 0 0`;
    bar.append(piece);
  }
  const partRow = (part) =>
    element(
      "tr",
      { title: part.meaning, className: part.beside ? "muted" : "" },
      element("td", {}, swatch(part.colour, part.estimated), part.label, explain && element("small", {}, part.meaning)),
      element("td", { className: part.estimated ? "number estimated" : "number" }, (part.estimated ? "~" : "") + duration(part.ms)),
    );
  const lineRow = ([place, text]) =>
    element(
      "tr",
      {},
      element("td", { className: "number muted" }, place),
      element("td", { className: "fill" }, element("code", {}, text)),
    );
  const lines = seqs.map((seq) => data.lines[seq]).filter(Boolean);
  return element(
    "div",
    { className: "split" },
    element("div", {}, bar, element("table", { className: "parts" }, ...parts.map(partRow))),
    element("table", { className: "lines" }, ...lines.map(lineRow)),
  );
}

function callDetails(call) {
  const phases = Object.entries(call.ms).map(([phase, ms]) => ({ ...data.phases[phase], ms, estimated: isEstimated(call, phase) }));
  const before = call.spans
    .filter(([phase]) => isSupply(phase))
    .map(([phase, start, end]) => ({ ...data.phases[phase], ms: end - start }));
  const facts = [
    data.timeline && `at ${clock(call.start)} on GPU ${call.gpu}`,
    call.worker !== null && `worker ${call.worker}`,
    call.pinned !== null && (call.pinned ? "pinned" : "pageable"),
    call.gpu_ms !== null && `gpu_ms ${call.gpu_ms}`,
  ];
  const marks = call.marks.map(([word, meaning]) => element("p", {}, element("span", { className: `tag ${word}` }, word), ` ${meaning}`));
  return [detailsHead(call.label, facts), ...marks, partsAndLines([...before, ...phases], call.lines, false)];
}

function gapDetails(gap) {
  const parts = gap.parts.map(([cause, starvedBy, ms]) => {
    const { label, meaning } = data.causes[cause];
    return { colour: cause, label: starvedBy ? `${label} by ${starvedBy}` : label, meaning, ms };
  });
  const side = (word, [number, label]) =>
    label ? [`${word} `, callsByNumber.has(number) ? pickButton(callsByNumber.get(number), label) : label, ". "] : [];
  const sides = gap.cause === "barrier_wait" ? side("Inside", gap.after) : [...side("After", gap.before), ...side("Before", gap.after)];
  const facts = [`at ${clock(gap.start)} on GPU ${gap.gpu}`, gap.job_ends && "a job ends here"];
  return [detailsHead(`A gap of ${duration(gap.end - gap.start)}`, facts), element("p", {}, ...sides), partsAndLines(parts, gap.lines, true)];
}

for (const label of document.querySelectorAll("[data-call], [data-gap]")) {
  const { call, gap } = label.dataset;
  label.append(pickButton(call ? callsByNumber.get(Number(call)) : gapsByNumber.get(Number(gap)), ...label.childNodes));
}
document.addEventListener("keydown", (event) => event.key === "Escape" && selected && closeDetails());
