// The report's scripts are joined into one module, in the order that render/html/report.py lists them.
// Text from a log reaches the page only as text nodes or on a canvas, never as markup.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const callsByNumber = new Map(data.calls.map((call) => [call.call, call]));
const gapsByNumber = new Map(data.gaps.map((gap) => [gap.gap, gap]));
const jobsByAttempt = new Map(data.jobs.map((job) => [job.attempt, job]));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function swatch(colour, estimated) {
  return element("span", { className: `swatch c-${colour}${estimated ? " estimated" : ""}` });
}

// A browser would break a flag at its hyphens.
function code(text) {
  const piece = (each) => (each.startsWith("--") ? element("span", { className: "nowrap" }, each) : each);
  return element("code", {}, ...text.split(/(--[a-z-]+)/).map(piece));
}

const diagnoseWith = (flags) => code(`gapscope diagnose LOG ${flags}`);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// As util/text.py writes it.
function duration(ms) {
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 120e3) return `${(ms / 1e3).toFixed(1)} s`;
  return ms < 7200e3 ? `${(ms / 60e3).toFixed(1)} min` : `${(ms / 3600e3).toFixed(1)} h`;
}

// A moment on the run's clock, in the form that --since and --until take.
function clock(atMs, decimals = 2) {
  const total = Number((atMs / 1e3).toFixed(decimals));
  if (total < 120) return `${total}s`;
  const [hours, minutes] = [Math.floor(total / 3600), Math.floor(total / 60) % 60];
  const seconds = Number((total % 60).toFixed(decimals));
  const padded = (number) => (number < 10 ? `0${number}` : number);
  const rest = seconds ? `${padded(seconds)}s` : "";
  if (!hours) return `${minutes}m${rest}`;
  return minutes || seconds ? `${hours}h${padded(minutes)}m${rest}` : `${hours}h`;
}

// A moment as 2026-03-13T10:00:00.000Z. It is null if the log has no dates, or the moment is beyond any.
const wallTime = (atMs) => (data.epoch_ms === null ? null : new Date(Math.round(data.epoch_ms + atMs)).toJSON());

// The time of day where the log has one, and else the run's clock.
function moment(atMs, decimals = 2) {
  return wallTime(atMs)?.slice(11, decimals ? 20 + decimals : 19) ?? clock(atMs, decimals);
}

const dated = (atMs) => (wallTime(atMs) ? `${wallTime(atMs).slice(0, 10)} ${moment(atMs)} ${data.zone}` : clock(atMs));

const DAY_MS = 86400e3;
const isSupply = (phase) => data.phases[phase].place === "before";
const isEstimated = (call, phase) => call.estimated.includes(phase);
