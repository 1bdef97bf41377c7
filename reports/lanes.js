// What the timeline holds: its lanes, and the boxes in them. Times are ms; `top` and `height` are pixels.
// A box is {start, end, top, height, colour or shares, estimated, texts, item, describe}. Later ones lie on top.

const AXIS_HEIGHT = 24;
const JOB_COLOURS = { stalled: "ink", failed: "h2d_vectors", lost: "h2d_vectors", cut: "muted" };
const CAUSE_NAMES = Object.keys(data.causes);

function describeShares(title, shares) {
  const present = CAUSE_NAMES.map((name, index) => [name, shares[index]]).filter(([, share]) => share >= 5);
  const line = ([name, share]) => {
    const { label, estimated, meaning } = data.causes[name];
    const amount = `${estimated ? "~" : ""}${Math.round(share / 10)}%`;
    return element("div", {}, swatch(name, estimated), `${label} ${amount}`, present.length === 1 && `. ${meaning}`);
  };
  return [element("b", {}, title), ...present.map(line)];
}

function describePhase(label, phase, ms, estimated) {
  const { colour, label: name, meaning } = data.phases[phase];
  const amount = (estimated ? "~" : "") + duration(ms);
  return [element("b", {}, label), element("div", {}, swatch(colour, estimated), `${name}, ${amount}. ${meaning}`)];
}

function synthesisLane(syntheses) {
  const rows = syntheses.reduce((most, each) => Math.max(most, each.row + 1), 1);
  const pitch = Math.min(9, 90 / rows);
  const boxes = syntheses.flatMap(({ label, call, start, done, end, row }) => {
    const box = (phase, from, to, inset) => ({
      start: from,
      end: to,
      top: (row + inset) * pitch,
      height: (0.8 - 2 * inset) * pitch,
      colour: data.phases[phase].colour,
      item: callsByNumber.get(call),
      describe: () => describePhase(label, phase, to - from),
    });
    return [box("synthesis", start, done, 0), ...(end > done ? [box("queue", done, end, 0.27)] : [])];
  });
  return { name: "Synthesis", height: Math.max(rows * pitch, 14), boxes };
}

// The jobs that are stalled, failed, were lost or are still open, from their arrival.
function jobLane(jobs) {
  const rows = Math.max(...jobs.map((job) => job.row + 1));
  const pitch = Math.min(16, 130 / rows);
  const boxes = jobs.map((job) => {
    const texts = pitch < 13 ? [] : [`${job.label}, ${duration(job.end - job.start)}`, job.label];
    const describe = () => [element("b", {}, job.label), element("div", {}, job.story[0])];
    const place = { start: job.start, end: job.end, top: job.row * pitch, height: pitch * 0.85 };
    return { ...place, colour: JOB_COLOURS[job.status], texts, textColour: "paper", item: job, describe };
  });
  return { name: "Jobs", height: Math.max(rows * pitch, 14), boxes, isWhole: true };
}

function stuckBox(call) {
  const stuck = `stuck for ${duration(call.end - call.start)}`;
  const describe = () => [element("b", {}, call.label), element("div", {}, `It is ${stuck}.`)];
  const texts = [`${call.label}, ${stuck}`, stuck];
  return { start: call.start, end: call.end, top: 0, height: 16, colour: "ink", texts, textColour: "paper", item: call, describe };
}

function sliceBoxes(gpu, height) {
  const widthMs = (data.timeline.end - data.timeline.start) / gpu.slices.length;
  return gpu.slices.map((shares, index) => {
    const [start, end] = [index, index + 1].map((edge) => data.timeline.start + edge * widthMs);
    const describe = () => describeShares(`${duration(widthMs)} from ${moment(start, 0)}`, shares);
    return { start, end, top: 0, height, shares, describe };
  });
}

function gpuLane(gpu, gaps, height) {
  const boxes = gpu.stretches.map(([start, end, call, phase, shares]) => {
    const holder = callsByNumber.get(call);
    const title = phase ? [holder?.label, data.phases[phase].label].filter(Boolean).join(": ") : data.calls.length ? "No lock holder" : "Idle";
    const gap = (!phase || phase === "barrier") && gaps.find((each) => each.start < end && start < each.end);
    const describe = () => describeShares(`${title}, ${gap ? `in a gap of ${gap.length}` : duration(end - start)}`, shares);
    return { start, end, top: 0, height, shares, describe, item: gap || holder };
  });
  return { name: `GPU ${gpu.gpu}`, leads: true, height, boxes, slices: sliceBoxes(gpu, height) };
}

function lockLane(calls, gaps) {
  const height = 18;
  const holds = calls.flatMap((call) => call.holds.map((hold) => [call, hold]));
  const held = holds.map(([call, [start, end]]) => {
    const describe = () => [element("b", {}, call.label), element("div", {}, `Holds the lock for ${duration(end - start)}.`)];
    const textStart = call.spans.find(([phase]) => phase === "barrier")?.[2] ?? start; // clear of that gap
    return { start, end, top: 0, height, colour: "rule", texts: [call.label, call.label.split(" ").at(-1)], textStart, item: call, describe };
  });
  const free = gaps.flatMap((gap) =>
    [[gap.cause, gap.start, gap.end], ...gap.pieces].map(([cause, start, end]) => {
      const { label, meaning } = data.causes[cause];
      const part = gap.pieces.length ? `${label}, ${duration(end - start)}` : label;
      const sides = data.calls.length ? [] : [gap.before[1] && `After ${gap.before[1]}.`, gap.after[1] && `Before ${gap.after[1]}.`];
      const lines = () => [element("div", {}, swatch(cause), `${part}. ${meaning}`), ...sides.map((each) => element("div", {}, each))];
      const describe = () => [element("b", {}, `A gap of ${gap.length}`), ...lines()];
      return { start, end, top: 0, height, colour: cause, item: gap, describe };
    }),
  );
  return { name: data.calls.length ? "lock, gaps" : "gaps", height, boxes: [...held, ...free] };
}

function workerLane(worker, calls) {
  const beside = Object.keys(data.phases).filter((phase) => data.phases[phase].place === "beside");
  const boxes = calls.flatMap((call) =>
    call.spans
      .filter(([phase]) => !isSupply(phase))
      .map(([phase, start, end]) => {
        const [top, height] = beside.includes(phase) ? [18 + 4 * beside.indexOf(phase), 3] : [0, 16];
        const estimated = isEstimated(call, phase);
        const describe = () => describePhase(call.label, phase, end - start, estimated);
        return { start, end, top, height, colour: data.phases[phase].colour, estimated, item: call, describe };
      }),
  );
  return { name: `worker ${worker ?? "?"}`, height: 25, boxes: [...calls.filter((call) => call.is_stuck).map(stuckBox), ...boxes] };
}

// Each figure of nvidia-smi's: its lane's name, its unit, what it means, and its full height if that is fixed.
const SAMPLE_LANES = {
  utilisation_percent: ["nvidia-smi", "% busy", "It counts copies and other processes too, so it is not computing.", 100],
  power_watts: ["power", " W", "Recent cards give the mean of the last second."],
  sm_clock_mhz: ["SM clock", " MHz", "Under load, a lower clock means slower kernels."],
  pcie_rx_gbps: ["PCIe in", " GB/s", "The mean rate of uploads."],
};

function sampleLanes(samples) {
  return Object.entries(samples).flatMap(([figure, bars]) => {
    const [name, unit, meaning, full] = SAMPLE_LANES[figure];
    const values = bars.map(([, , value]) => value);
    const [most, height] = [full ?? Math.max(...values), full ? 30 : 16];
    if (!full && Math.min(...values) >= 0.95 * most) return []; // a flat line says nothing
    const boxes = bars.flatMap(([start, end, value]) => {
      const title = `${name}: ${value < 100 && !full ? value : Math.round(value)}${unit}`;
      const describe = () => [element("b", {}, title), element("div", {}, meaning)];
      const filled = (height * value) / most;
      return [
        { start, end, top: 0, height, colour: "panel", describe },
        { start, end, top: height - filled, height: filled, colour: "muted", describe },
      ];
    });
    return [{ name, height, boxes, isWhole: true }];
  });
}

function buildLanes({ syntheses, gpus }) {
  const jobs = data.jobs.filter((job) => "row" in job);
  const lanes = [jobs.length && jobLane(jobs), syntheses.length && synthesisLane(syntheses)].filter(Boolean);
  for (const gpu of gpus) {
    const [calls, gaps] = [data.calls, data.gaps].map((items) => items.filter((item) => item.gpu === gpu.gpu));
    lanes.push(gpuLane(gpu, gaps, gpus.length > 2 ? 34 : 60), lockLane(calls, gaps));
    lanes.push(...gpu.workers.map((worker) => workerLane(worker, calls.filter((call) => call.worker === worker))));
    lanes.push(...sampleLanes(gpu.samples));
  }
  let top = AXIS_HEIGHT;
  for (const lane of lanes) {
    lane.top = top + (lane.leads ? 16 : 5);
    top = lane.top + lane.height;
  }
  return lanes;
}
