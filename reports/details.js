// The panel that shows the selected partition, job or gap. The timeline hears of it through two events.

const panel = byId("details");
let selected = null;
let opener = null; // what had the focus when the selection was made. The panel follows it in tab order.

const isGap = (item) => "gap" in item;
const detailsOf = (item) => (isGap(item) ? gapDetails : "story" in item ? jobDetails : callDetails)(item);

function select(item, from = opener) {
  [selected, opener] = [item, from];
  panel.hidden = !item;
  panel.replaceChildren(...(item ? detailsOf(item) : []).filter(Boolean));
  panel.scrollTop = 0;
  document.documentElement.classList.toggle("selecting", Boolean(item));
  document.querySelector("tr[aria-current]")?.removeAttribute("aria-current");
  if (item && opener?.item === item) opener.closest("tr")?.setAttribute("aria-current", "true");
  document.dispatchEvent(new Event("selected"));
}

// Scroll as little as will put this stretch of the window above the panel, and below what sticks to the top.
function keepClear({ top, bottom }, sticky = document.querySelector("nav")) {
  const ceiling = parseFloat(getComputedStyle(sticky).top) + sticky.offsetHeight;
  scrollBy(0, Math.min(Math.max(bottom + 12 - panel.getBoundingClientRect().top, 0), top - 8 - ceiling));
}

function closeDetails() {
  const hadFocus = panel.contains(document.activeElement) || document.activeElement === document.body;
  select(null);
  if (hadFocus) opener?.focus({ preventScroll: true });
}

// The panel is last in the page, so Tab is led from the opener into it, and from its end to what follows the opener.
function leadTab(event) {
  const last = [...panel.querySelectorAll("button")].at(-1);
  if (event.target === (event.shiftKey ? panel : opener)) {
    event.preventDefault();
    (event.shiftKey ? opener : panel).focus({ preventScroll: true });
  } else if (event.shiftKey && event.target === panel.querySelector("button")) {
    event.preventDefault();
    panel.focus({ preventScroll: true });
  } else if (!event.shiftKey && event.target === last) {
    opener.focus({ preventScroll: true });
  }
}

function pickButton(item, ...label) {
  const onclick = ({ currentTarget: button }) => {
    const inPage = !panel.contains(button);
    select(item, inPage ? button : opener);
    if (inPage) keepClear(button.getBoundingClientRect());
    panel.focus({ preventScroll: true });
  };
  return element("button", { className: "plain pick", item, onclick }, ...label);
}

function detailsHead(title, facts) {
  const reveal = () => document.dispatchEvent(new Event("reveal"));
  const isPlaced = data.timeline && selected.start !== null && selected.end !== null;
  const buttons = element(
    "span",
    { className: "group" },
    isPlaced && element("button", { onclick: reveal }, element("span", { className: "roomy" }, "Show on the timeline"), element("span", { className: "narrow" }, "Timeline")),
    element("button", { onclick: closeDetails }, "Close"),
  );
  return [
    element("div", { className: "toolbar" }, element("h3", {}, title), buttons),
    element("p", { className: "muted" }, facts.filter(Boolean).join(" · ")),
  ];
}

// Parts are {colour, label, meaning, ms, amount, estimated}. Only a group with a `total` sums, and has a bar.
function partGroup({ title, parts, total, explain }) {
  const piece = ({ colour, estimated, ms }) =>
    element("span", { className: `c-${colour}${estimated ? " estimated" : ""}`, style: `flex: ${ms} 0 0` });
  const row = (properties, label, amount, estimated) =>
    element(
      "tr",
      properties,
      element("td", {}, ...label),
      element("td", { className: estimated ? "number estimated" : "number" }, (estimated ? "~" : "") + amount),
    );
  const partRow = ({ colour, label, meaning, amount, estimated }) =>
    row({ title: meaning }, [swatch(colour, estimated), label, explain && element("small", {}, meaning)], amount, estimated);
  return element(
    "div",
    { className: total ? "summed" : "" },
    element("h4", {}, title),
    total && element("div", { className: "bar" }, ...parts.map(piece)),
    element("table", {}, ...parts.map(partRow), total && parts.length > 1 && row({ className: "sum" }, ["Total"], total)),
  );
}

function partsAndLines(groups, seqs) {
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
    element("div", { className: "parts" }, ...groups.filter(({ parts }) => parts.length).map(partGroup)),
    element("table", { className: "lines" }, ...lines.map(lineRow)),
  );
}

function callDetails(call) {
  const inMs = (ms) => `${Math.round(ms).toLocaleString("en")} ms`;
  const part = (phase, ms) => ({ ...data.phases[phase], ms, amount: inMs(ms), estimated: isEstimated(call, phase) });
  const phases = Object.entries(call.ms).map(([phase, ms]) => part(phase, ms));
  const summed = phases.filter(({ place }) => place === "call");
  const before = call.spans.filter(([phase]) => isSupply(phase)).map(([phase, start, end]) => part(phase, end - start));
  const groups = [
    { title: "One after another", parts: summed, total: inMs(summed.reduce((sum, { ms }) => sum + ms, 0)) },
    { title: "Overlapping, not in the total", parts: phases.filter(({ place }) => place === "beside") },
    { title: "Before the call", parts: before },
  ];
  const facts = [
    data.timeline && `at ${dated(call.start)} on GPU ${call.gpu}`,
    call.is_stuck && `stuck for ${duration(call.end - call.start)}`,
    call.worker !== null && `worker ${call.worker}`,
    call.pinned !== null && (call.pinned ? "pinned" : "pageable"),
    call.gpu_ms !== null && `${data.call_total} ${call.gpu_ms}`,
  ];
  const marks = call.marks.map(([word, meaning]) => element("p", {}, element("span", { className: `tag ${word}` }, word), ` ${meaning}`));
  const jobs = data.jobs.filter((job) => job.calls.includes(call.call)).map((job) => pickButton(job, job.label));
  const owners = jobs.length > 0 && element("p", { className: "calls" }, "Its job's story: ", ...jobs);
  return [...detailsHead(call.label, facts), ...marks, partsAndLines(groups, call.lines), owners];
}

function jobDetails(job) {
  const parts = job.parts
    .filter(([, , ms, usualMs]) => Math.max(ms, usualMs) >= 0.5)
    .map(([label, colour, ms, usualMs]) => ({ label, colour, ms, amount: duration(ms), meaning: usualMs === null ? "" : `usually ${duration(usualMs)}` }));
  const total = duration(parts.reduce((sum, { ms }) => sum + ms, 0));
  const [noun, nouns] = data.call_noun;
  const calls = job.calls.map((number) => pickButton(callsByNumber.get(number), callsByNumber.get(number).label));
  const missing = job.call_count - calls.length;
  const story = element(
    "div",
    { className: "story" },
    ...job.story.map((sentence) => element("p", {}, sentence)),
    element("h4", {}, job.call_count ? `Its ${job.call_count === 1 ? noun : `${job.call_count} ${nouns}`}` : `It has no ${noun}`),
    element("p", { className: "calls" }, ...calls),
    missing > 0 && job.flags && element("p", {}, `This page leaves out ${missing} of them. For all, run `, diagnoseWith(job.flags), "."),
  );
  const group = parts.length > 0 && partGroup({ title: "Its parts", parts, total, explain: true });
  const status = job.is_open && job.status === "cut" ? "unfinished" : job.status;
  return [...detailsHead(job.label, [status]), element("div", { className: "split job" }, element("div", { className: "parts" }, group), story)];
}

function gapDetails(gap) {
  const parts = gap.parts.map(([cause, starvedBy, ms]) => {
    const { label, meaning } = data.causes[cause];
    return { colour: cause, label: starvedBy ? `${label} by ${starvedBy}` : label, meaning, ms, amount: gap.parts.length > 1 ? duration(ms) : gap.length };
  });
  const side = (word, [number, label]) =>
    label ? [`${word} `, callsByNumber.has(number) ? pickButton(callsByNumber.get(number), label) : label, ". "] : [];
  const sides = gap.cause === "barrier_wait" ? side("Inside", gap.after) : [...side("After", gap.before), ...side("Before", gap.after)];
  const facts = [`at ${dated(gap.start)} on GPU ${gap.gpu}`, gap.job_ends && "a job ends here"];
  const groups = [{ title: "Causes", parts, total: gap.length, explain: true }];
  return [...detailsHead(`A gap of ${gap.length}`, facts), element("p", {}, ...sides), partsAndLines(groups, gap.lines)];
}

for (const label of document.querySelectorAll("[data-call], [data-job], [data-gap]")) {
  const { call, job, gap } = label.dataset;
  const items = call ? callsByNumber : job ? jobsByAttempt : gapsByNumber;
  label.append(pickButton(items.get(Number(call ?? job ?? gap)), ...label.childNodes));
}
document.addEventListener("keydown", (event) => {
  if (selected && event.key === "Escape") closeDetails();
  if (selected && event.key === "Tab") leadTab(event);
});
