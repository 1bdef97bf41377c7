// Drawing boxes on a canvas, in the page's own colours.

const CLOCK_STEPS_MS = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 10e3, 20e3, 30e3, 60e3, 120e3, 300e3, 600e3, 1200e3, 1800e3, 3600e3, 7200e3, 21600e3];

// The stretch `range` of the run, laid across a canvas to the right of the lanes' names.
class Sheet {
  constructor(canvas, height, range) {
    this.width = canvas.clientWidth;
    this.height = height;
    this.range = { ...range };
    this.left = this.width < 600 ? 64 : 82;
    this.pixelsPerMs = (this.width - this.left) / (range.end - range.start);
    canvas.style.height = `${height}px`;
    this.scale = Number(canvas.dataset.scale ?? devicePixelRatio);
    canvas.width = Math.round(this.width * this.scale);
    canvas.height = Math.round(height * this.scale);
    this.pen = canvas.getContext("2d");
    this.pen.scale(this.scale, this.scale);
    this.pen.textBaseline = "middle";
    this.style = getComputedStyle(canvas);
    this.colours = {};
    this.hatch = this.makeHatch();
  }

  colour(name) {
    return (this.colours[name] ??= this.style.getPropertyValue(`--${name}`));
  }

  x(atMs) {
    return this.left + (atMs - this.range.start) * this.pixelsPerMs;
  }

  atMs(x) {
    return this.range.start + (x - this.left) / this.pixelsPerMs;
  }

  // Left and right in pixels, cut to the view.
  edges({ start, end }) {
    return [start, end].map((atMs) => clamp(this.x(atMs), this.left, this.width));
  }

  shows({ start, end }) {
    return end > this.range.start && start < this.range.end;
  }

  makeHatch() {
    const tile = element("canvas", { width: 8, height: 8 });
    const pen = Object.assign(tile.getContext("2d"), { strokeStyle: this.colour("paper"), globalAlpha: 0.3, lineWidth: 1.5 });
    pen.stroke(new Path2D("M-4 4L4 -4M-4 12L12 -4M4 12L12 4"));
    return this.pen.createPattern(tile, "repeat");
  }

  fill(colour, estimated, ...rectangle) {
    for (const paint of estimated ? [this.colour(colour), this.hatch] : [this.colour(colour)]) {
      this.pen.fillStyle = paint;
      this.pen.fillRect(...rectangle);
    }
  }

  write(text, x, y, { colour = "muted", weight = 400, align = "left", size = 12 } = {}) {
    const font = `${weight} ${size}px ${this.style.fontFamily}`;
    Object.assign(this.pen, { font, fillStyle: this.colour(colour), textAlign: align }).fillText(text, x, y);
  }

  drawBox(box, laneTop, leastWidth = 0) {
    const [from, to] = this.edges(box);
    // Whole device pixels leave no seams between neighbours. A thinner box fades instead, in true proportion.
    const snap = (x) => (box.shares || to - from >= 1 ? Math.round(x * this.scale) / this.scale : x);
    const [left, right, top] = [snap(from), snap(to), laneTop + box.top];
    if (box.shares) {
      let bottom = top + box.height;
      CAUSE_NAMES.forEach((name, index) => {
        const height = (box.height * box.shares[index]) / 1000;
        bottom -= height;
        if (height) this.fill(name, data.causes[name].estimated, left, bottom, right - left, height);
      });
    } else if (box.texts) {
      this.fill(box.colour, false, left, top, right - left - (right - left > 4), box.height);
      const fits = (text) => text.length * 6.8 + 8 < right - Math.max(this.x(box.textStart ?? box.start), left);
      const text = box.texts.find(fits);
      if (text) this.write(text, right - 5, top + box.height / 2 + 1, { colour: box.textColour ?? "ink", align: "right" });
    } else {
      this.fill(box.colour, box.estimated, left, top, Math.max(right - left, leastWidth), box.height);
    }
  }

  outline(left, right, top, height) {
    Object.assign(this.pen, { strokeStyle: this.colour("ink"), lineWidth: 1.5 });
    this.pen.strokeRect(left, top, Math.max(right - left, 2), height);
  }

  // The ticks are labelled at each of these heights. Where the log has dates, they are round times of day.
  drawAxis(labelHeights) {
    const isDated = wallTime(this.range.end) !== null;
    const leastMs = (!isDated && this.range.end < 120e3 ? 56 : 96) / this.pixelsPerMs;
    const stepMs = CLOCK_STEPS_MS.find((step) => step >= leastMs) ?? 21600e3 * 2 ** Math.ceil(Math.log2(leastMs / 21600e3));
    const shiftMs = isDated ? data.epoch_ms % DAY_MS : 0;
    const [first, last] = [this.range.start, this.range.end].map((atMs) => Math.floor((atMs + shiftMs) / DAY_MS));
    const label = (atMs) => {
      if (!isDated) return clock(atMs, 3);
      const time = wallTime(atMs).slice(11, stepMs < 100 ? 23 : stepMs < 1e3 ? 21 : stepMs < 60e3 ? 19 : 16);
      return first === last || stepMs < 60e3 ? time : `${wallTime(atMs).slice(5, 10)} ${time}`;
    };
    for (let tick = Math.ceil((this.range.start + shiftMs) / stepMs); tick * stepMs - shiftMs < this.range.end; tick += 1) {
      const atMs = tick * stepMs - shiftMs;
      const x = Math.round(this.x(atMs));
      this.fill("rule", false, x, AXIS_HEIGHT - 5, 1, this.height);
      for (const y of x < this.width - 34 ? labelHeights : []) this.write(label(atMs), x, y, { align: "center" });
    }
    if (isDated) this.write(data.zone === "UTC" ? "UTC" : "local", 0, labelHeights[0]);
  }
}
