// The timeline: which stretch is in view, and how the pointer and the keys move it.

const SHORTEST_VIEW_MS = 20;
const MOST_CALLS_A_PIXEL = 0.2; // beyond this a GPU's lane shows its slices, as single phases would be noise
const PICTURE_WIDTH = 1040;

// A stall or a failure may lie outside the time that the calls cover.
function withTrouble(worked) {
  const troubles = [...data.incidents, ...data.jobs.filter((job) => "row" in job)];
  const [since, until] = data.timeline.limits;
  const moments = troubles.flatMap(({ start, end }) => [start, end]).map((atMs) => clamp(atMs, Math.max(since, 0), until));
  return { start: Math.min(worked.start, ...moments), end: Math.max(worked.end, ...moments) };
}

class Timeline {
  constructor() {
    this.worked = { start: data.timeline.start, end: data.timeline.end }; // from the first call to the last that ended
    this.whole = withTrouble(this.worked);
    this.windows = data.timeline.windows?.map(([start, end]) => ({ start, end }));
    this.lanes = buildLanes(data.timeline);
    this.canvas = byId("lanes");
    this.callMs = (this.worked.end - this.worked.start) / data.timeline.calls_a_gpu;
    byId("explorer").hidden = false;
    this.view = this.whole;
    this.draw();
    this.listenToControls();
    this.listenToPointer();
    this.listenToMinimap();
    this.listenToIncidents();
    this.offerPictures();
    new ResizeObserver(() => this.canvas.clientWidth !== this.sheet.width && this.redraw()).observe(this.canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.redraw());
    document.addEventListener("selected", () => this.redraw());
    document.addEventListener("reveal", () => this.reveal());
  }

  get spanMs() {
    return this.view.end - this.view.start;
  }

  show(start, spanMs) {
    const span = clamp(spanMs, SHORTEST_VIEW_MS, this.whole.end - this.whole.start);
    const from = clamp(start, this.whole.start, this.whole.end - span);
    this.view = { start: from, end: from + span };
    this.redraw();
  }

  zoom(factor, aroundMs = this.view.start + this.spanMs / 2) {
    const span = Math.max(this.spanMs * factor, SHORTEST_VIEW_MS);
    this.show(aroundMs - ((aroundMs - this.view.start) * span) / this.spanMs, span);
  }

  pan(share) {
    this.show(this.view.start + share * this.spanMs, this.spanMs);
  }

  centre({ start, end }, spanMs) {
    this.show((start + end - spanMs) / 2, spanMs);
  }

  zoomTo(item) {
    this.centre(item, 3 * Math.max(item.end - item.start, this.callMs));
  }

  // Keep the zoom if the item is legible in it.
  bringIntoView(item) {
    const lengthMs = item.end - item.start;
    const legible = this.spanMs >= lengthMs && this.spanMs < Math.max(60 * lengthMs, 4 * this.callMs);
    if (!legible) this.zoomTo(item);
    else if (item.start < this.view.start || item.end > this.view.end) this.centre(item, this.spanMs);
  }

  reveal() {
    this.zoomTo(selected);
    byId("explorer").scrollIntoView();
    this.canvas.focus({ preventScroll: true });
    this.choose(selected);
  }

  // Select an item, and keep its lanes (or the one clicked) clear of the panel.
  choose(item, clicked) {
    select(item, byId("explorer").contains(document.activeElement) ? document.activeElement : this.canvas);
    if (!item) return;
    const holding = this.lanes.filter((lane) => lane.boxes.some((box) => box.item === item));
    const fromGpu = holding.filter((lane) => lane.top >= this.lanes.find((each) => each.leads).top);
    const lanes = clicked ? [clicked] : fromGpu;
    if (!lanes.length) return;
    const { top } = this.canvas.getBoundingClientRect();
    const stretch = { top: top + lanes[0].top, bottom: top + lanes.at(-1).top + lanes.at(-1).height };
    keepClear(stretch, byId("explorer").querySelector(".toolbar"));
  }

  step(items, direction) {
    const at = items.indexOf(selected);
    const first = items.find((item) => item.start >= (selected ?? this.view).start) ?? items.at(-1);
    const item = at < 0 ? first : items[at + direction];
    if (!item) return;
    this.choose(item);
    this.bringIntoView(item);
  }

  nextWindow() {
    const middleMs = this.view.start + this.spanMs / 2;
    const zoomedIn = this.spanMs < this.whole.end - this.whole.start;
    const next = (zoomedIn && this.windows.find((each) => each.start > middleMs)) || this.windows[0];
    this.centre(next, next.end - next.start);
  }

  redraw() {
    this.pending ||= requestAnimationFrame(() => {
      this.pending = null;
      this.draw();
    });
  }

  draw() {
    this.sheet = this.drawLanes(this.canvas);
    if (data.incidents.length) this.drawIncidents(byId("incident-strip"));
    this.drawMinimap();
    this.describeView();
  }

  drawLanes(canvas) {
    const last = this.lanes.at(-1);
    const sheet = new Sheet(canvas, last.top + last.height + 6, this.view);
    const coarse = this.spanMs / this.callMs > sheet.width * MOST_CALLS_A_PIXEL;
    const binned = this.binnedStretches().filter((stretch) => sheet.shows(stretch));
    const laterGpus = this.lanes.filter((lane) => lane.leads).filter((_, index) => index > 0 && index % 2 === 0);
    sheet.drawAxis([9, ...laterGpus.map((lane) => lane.top - 7)]);
    for (const lane of this.lanes) {
      sheet.write(lane.name, 0, lane.top + 8, lane.leads ? { colour: "ink", weight: 600 } : {});
      lane.drawn = this.boxesInView(sheet, lane, coarse, binned);
      if (!lane.slices && !lane.isWhole) {
        for (const [left, right] of binned.map((stretch) => sheet.edges(stretch))) {
          sheet.fill("panel", false, left, lane.top, right - left, lane.height);
          if (right - left > 160) sheet.write("not held in full", (left + right) / 2, lane.top + lane.height / 2, { align: "center" });
        }
      }
      for (const box of lane.drawn) sheet.drawBox(box, lane.top, !coarse && box.item && isGap(box.item) ? 1 : 0);
      this.outlineSelection(sheet, lane);
    }
    return sheet;
  }

  // The view as it is zoomed, at one width on any screen.
  picture() {
    const sheets = offstage(PICTURE_WIDTH, (newCanvas) => [
      ...(data.incidents.length ? [this.drawIncidents(newCanvas())] : []),
      this.drawLanes(newCanvas()),
    ]);
    this.draw(); // the lanes remember what was drawn last, for the pointer
    const key = (item) => {
      const { classList } = item.querySelector(".swatch");
      const colour = [...classList].find((name) => name.startsWith("c-")).slice(2);
      return { text: item.textContent, colour, estimated: classList.contains("estimated"), thin: item.matches(".beside") };
    };
    const legends = [...document.querySelectorAll(".keys .legend")].map((list) => ({
      heading: list.previousElementSibling.textContent,
      keys: [...list.children].map(key),
    }));
    const isHatched = legends.some(({ keys }) => keys.some(({ estimated }) => estimated));
    return compose({
      title: `Timeline, ${this.viewInWords()}`,
      source: data.source,
      images: sheets.map(({ pen, height }) => ({ image: pen.canvas, height })),
      legends,
      notes: `${isHatched ? "Hatching marks an estimate. " : ""}${byId("timeline-meaning").textContent}`,
      width: PICTURE_WIDTH,
    });
  }

  offerPictures() {
    byId("explorer").append(pictureButtons("timeline", () => this.picture()));
    addEventListener("beforeprint", () => {
      const printed = byId("explorer").appendChild(Object.assign(this.picture(), { className: "printed" }));
      addEventListener("afterprint", () => printed.remove(), { once: true });
    });
  }

  // What lies between the stretches that are held in full.
  binnedStretches() {
    if (!this.windows) return [];
    const edges = [this.worked.start, ...this.windows.flatMap(({ start, end }) => [start, end]), this.worked.end];
    const between = edges.flatMap((start, index) => (index % 2 ? [] : [{ start, end: edges[index + 1] }]));
    return between.filter(({ start, end }) => end - start > 1);
  }

  boxesInView(sheet, lane, coarse, binned) {
    const inView = (boxes) => boxes.filter((box) => sheet.shows(box));
    if (!lane.slices) return inView(lane.boxes);
    if (coarse) return inView(lane.slices);
    const cut = (slice, { start, end }) => ({ ...slice, start: Math.max(slice.start, start), end: Math.min(slice.end, end) });
    const between = binned.flatMap((stretch) => inView(lane.slices).map((slice) => cut(slice, stretch)));
    return [...between.filter((slice) => slice.end > slice.start), ...inView(lane.boxes)];
  }

  outlineSelection(sheet, lane) {
    const own = lane.drawn.filter((box) => selected && box.item === selected);
    if (!own.length) return;
    const least = (edge) => Math.min(...own.map(edge));
    const [left, right] = sheet.edges({ start: least((box) => box.start), end: -least((box) => -box.end) });
    const top = least((box) => box.top);
    sheet.outline(left, right, lane.top + top - 1, -least((box) => -box.top - box.height) - top + 2);
  }

  // A failure takes no time, so each incident gets a least width.
  placed({ start, end }, sheet) {
    const leastMs = 5 / sheet.pixelsPerMs;
    const from = clamp(start, this.whole.start, this.whole.end - leastMs);
    return { start: from, end: clamp(end, from + leastMs, this.whole.end) };
  }

  drawIncidents(canvas) {
    const sheet = new Sheet(canvas, 22, this.view);
    sheet.write("Incidents", 0, 14);
    let freeX = sheet.width;
    for (const incident of data.incidents.filter((each) => sheet.shows(this.placed(each, sheet))).reverse()) {
      const [left, right] = sheet.edges(this.placed(incident, sheet));
      sheet.fill("ink", false, left, 16, right - left, 5);
      const width = 7 * incident.label.length;
      const x = Math.min(left, sheet.width - width);
      if (x + width > freeX) continue;
      sheet.write(incident.label, x, 7, { colour: "ink", weight: 600 });
      freeX = x - 8;
    }
    return sheet;
  }

  listenToIncidents() {
    for (const button of document.querySelectorAll("[data-incident]")) {
      button.hidden = false;
      button.onclick = () => {
        const incident = data.incidents.find((each) => each.number === Number(button.dataset.incident));
        const stretch = this.placed(incident, this.minimap);
        this.centre(stretch, 1.5 * Math.max(stretch.end - stretch.start, 8 * this.callMs));
        byId("explorer").scrollIntoView();
        this.canvas.focus({ preventScroll: true });
      };
    }
  }

  drawMinimap() {
    const sheet = (this.minimap = new Sheet(byId("minimap"), 30, this.whole));
    const gpuLanes = this.lanes.filter((lane) => lane.slices);
    const height = 22 / gpuLanes.length;
    sheet.write("Whole run", 0, 13);
    gpuLanes.forEach((lane, row) => lane.slices.forEach((slice) => sheet.drawBox({ ...slice, height }, 2 + row * height)));
    for (const [left, right] of data.incidents.map((each) => sheet.edges(this.placed(each, sheet)))) {
      sheet.fill("ink", false, left, 11, right - left, 4);
    }
    for (const [left, right] of (this.windows ?? []).map((each) => sheet.edges(each))) {
      sheet.fill("ink", false, Math.min(left, sheet.width - 3), 27, Math.max(right - left, 3), 3);
    }
    const [left, right] = sheet.edges(this.view);
    sheet.pen.globalAlpha = 0.6;
    sheet.fill("paper", false, sheet.left, 0, left - sheet.left, 25);
    sheet.fill("paper", false, right, 0, sheet.width - right, 25);
    sheet.pen.globalAlpha = 1;
    sheet.outline(left, Math.min(right, sheet.width - 1), 1, 24);
  }

  viewInWords() {
    const decimals = this.spanMs > 600e3 ? 0 : 2;
    const [since, until] = [this.view.start, this.view.end].map((atMs) => moment(atMs, decimals));
    const [first, last] = [this.view.start, this.view.end].map((atMs) => wallTime(atMs)?.slice(0, 10));
    if (!last) return `${since} to ${until}`;
    return `${first} ${since} to ${last === first ? "" : `${last} `}${until} ${data.zone}`;
  }

  describeView() {
    const [since, until] = [this.view.start, this.view.end].map((atMs) => clock(atMs, this.spanMs > 600e3 ? 0 : 2));
    byId("view").value = data.epoch_ms === null ? this.viewInWords() : `${this.viewInWords()} (${since} to ${until})`;
    byId("binned").hidden = !this.binnedStretches().some((stretch) => this.sheet.shows(stretch));
    const fits = (this.spanMs / this.callMs) * data.timeline.gpus.length < data.timeline.most_calls;
    const flags = code(`${data.run_flag}--since ${since} --until ${until}`);
    byId("binned").replaceChildren(
      "The marks under the top strip show the stretches that are held in full. ",
      ...(fits ? ["For this view in full, diagnose again with ", flags, "."] : ["Zoom in on any other for the flags that report on it."]),
    );
  }

  laneAt(y) {
    return this.lanes.find((each) => y >= each.top && y <= each.top + each.height);
  }

  boxAt(x, y) {
    const lane = this.laneAt(y);
    if (!lane || x < this.sheet.left) return undefined;
    const within = (reach) => (box) => {
      const [left, right] = this.sheet.edges(box);
      const down = y - lane.top - box.top;
      return x >= left - reach && x <= right + reach && down >= -1 && down <= box.height + 1;
    };
    // A gap may be thinner than the pointer.
    const gap = lane.slices ? null : lane.drawn.findLast((box) => box.item && isGap(box.item) && within(2)(box));
    return gap ?? lane.drawn.findLast(within(0));
  }

  showTip({ offsetX, offsetY }) {
    const [box, tip] = [this.boxAt(offsetX, offsetY), byId("tip")];
    this.canvas.style.cursor = box?.item ? "pointer" : "";
    tip.hidden = !box;
    if (!box) return;
    tip.replaceChildren(...box.describe());
    tip.style.left = `${clamp(offsetX + 14, 0, this.sheet.width - tip.offsetWidth)}px`;
    tip.style.top = `${this.canvas.offsetTop + offsetY + 18}px`;
  }

  listenToControls() {
    const actions = {
      in: () => this.zoom(0.5),
      out: () => this.zoom(2),
      all: () => this.show(this.whole.start, Infinity),
      worked: () => this.centre(this.worked, this.worked.end - this.worked.start),
      left: () => this.pan(-0.2),
      right: () => this.pan(0.2),
      nextCall: () => this.step(data.calls, 1),
      previousCall: () => this.step(data.calls, -1),
      nextGap: () => this.step(data.gaps, 1),
      previousGap: () => this.step(data.gaps, -1),
      nextWindow: () => this.nextWindow(),
    };
    const keys = {
      "+": "in", "=": "in", "-": "out", 0: "all", ArrowLeft: "left", ArrowRight: "right",
      p: "nextCall", P: "previousCall", g: "nextGap", G: "previousGap",
    };
    for (const button of document.querySelectorAll("[data-action]")) button.onclick = actions[button.dataset.action];
    document.querySelector("[data-action=worked]")?.toggleAttribute("hidden", this.worked.end - this.worked.start > 0.9 * this.spanMs);
    byId("explorer").onkeydown = (event) => {
      if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      actions[keys[event.key]]();
    };
  }

  listenToPointer() {
    const pointers = new Map(); // each finger or button that is down, and its x
    let travelled = 0;
    this.canvas.onpointerdown = (event) => {
      this.canvas.setPointerCapture(event.pointerId);
      travelled = pointers.size ? Infinity : 0;
      pointers.set(event.pointerId, event.offsetX);
    };
    this.canvas.onpointermove = (event) => {
      if (!pointers.has(event.pointerId)) return this.showTip(event);
      const [from, to] = [pointers.get(event.pointerId), event.offsetX];
      const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
      pointers.set(event.pointerId, to);
      travelled += Math.abs(to - from);
      byId("tip").hidden = true;
      if (other === undefined) this.pan((from - to) / (this.sheet.width - this.sheet.left));
      else this.zoom(Math.max(Math.abs(from - other), 20) / Math.max(Math.abs(to - other), 20), this.sheet.atMs(other));
    };
    this.canvas.onpointerup = (event) => {
      if (!pointers.delete(event.pointerId) || travelled > 4) return;
      const box = this.boxAt(event.offsetX, event.offsetY);
      if (box && !box.item) this.zoom(0.25, this.sheet.atMs(event.offsetX));
      else this.choose(box?.item ?? null, this.laneAt(event.offsetY));
    };
    this.canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
    this.canvas.onpointerleave = () => (byId("tip").hidden = true);
    const onWheel = (event) => {
      const sideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
      if (!sideways && !event.ctrlKey && !event.metaKey) return; // the page scrolls
      event.preventDefault();
      if (sideways) this.pan(event.deltaX / this.sheet.width);
      else this.zoom(Math.exp(clamp(event.deltaY, -40, 40) / 100), this.sheet.atMs(event.offsetX));
    };
    this.canvas.addEventListener("wheel", onWheel, { passive: false });
  }

  listenToMinimap() {
    const minimap = byId("minimap");
    const moveTo = ({ offsetX }) => {
      const spanMs = this.spanMs < this.whole.end - this.whole.start ? this.spanMs : this.spanMs / 8;
      this.show(this.minimap.atMs(offsetX) - spanMs / 2, spanMs);
    };
    minimap.onpointerdown = (event) => {
      minimap.setPointerCapture(event.pointerId);
      moveTo(event);
    };
    minimap.onpointermove = (event) => minimap.hasPointerCapture(event.pointerId) && moveTo(event);
  }
}

if (data.timeline) new Timeline();
