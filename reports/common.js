// The report's scripts are joined into one module, in the order that render/html/report.py lists them.
// Text from a log reaches the page only as text nodes or on a canvas, never as markup.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const callsByNumber = new Map(data.calls.map((call) => [call.call, call]));
const gapsByNumber = new Map(data.gaps.map((gap) => [gap.gap, gap]));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function swatch(colour, estimated) {
  return element("span", { className: `swatch c-${colour}${estimated ? " estimated" : ""}` });
}

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// As core/text.py writes it.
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

const isSupply = (phase) => data.phases[phase].place === "before";
const isEstimated = (call, phase) => call.estimated.includes(phase);
