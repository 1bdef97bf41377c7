// A chart as a picture that stands alone: with its title, source, legend and notes, and always on white.

const PICTURE_MARGIN = 20;
const PICTURE_SCALE = 2;
const LINE_HEIGHT = 18;

// Lends `use` a maker of canvases that have this width and the light colours, whatever the page has.
function offstage(width, use) {
  const stage = element("div", { className: "light offstage", style: `width: ${width}px` });
  const newCanvas = () => {
    const canvas = stage.appendChild(element("canvas"));
    canvas.dataset.scale = PICTURE_SCALE;
    return canvas;
  };
  document.body.append(stage);
  try {
    return use(newCanvas);
  } finally {
    stage.remove();
  }
}

// Items are {text, ...}. Each gets an x and a row, so that they run on like words within this width.
function flow(items, width, widthOf) {
  let [x, row] = [0, 0];
  return items.map((item) => {
    if (x && x + widthOf(item) > width) [x, row] = [0, row + 1];
    x += widthOf(item);
    return { ...item, x: x - widthOf(item), row };
  });
}

// `images` are {image, height}, one below another. `legends` are {heading, keys: [{text, colour, estimated}]}.
function compose({ title, source, images, legends = [], notes, width }) {
  return offstage(width + 2 * PICTURE_MARGIN, (newCanvas) => {
    const canvas = newCanvas();
    const ruler = Object.assign(canvas.getContext("2d"), { font: `12px ${getComputedStyle(canvas).fontFamily}` });
    const textWidth = ({ text }) => ruler.measureText(`${text} `).width;
    const steps = [];
    let foot = PICTURE_MARGIN;
    const add = (height, paint) => {
      const top = foot;
      steps.push((sheet) => paint(sheet, top));
      foot += height;
    };
    const addRows = (items, paint) =>
      items.length && add(LINE_HEIGHT * (items.at(-1).row + 1), (sheet, top) => {
        for (const item of items) paint(sheet, item, PICTURE_MARGIN + item.x, top + LINE_HEIGHT * (item.row + 0.5));
      });
    const addText = (text) =>
      addRows(flow(text.split(/\s+/).filter(Boolean).map((word) => ({ text: word })), width, textWidth), (sheet, item, x, y) => sheet.write(item.text, x, y));
    add(26, (sheet, top) => sheet.write(title, PICTURE_MARGIN, top + 10, { colour: "ink", weight: 650, size: 18 }));
    addText(source);
    foot += 12;
    for (const { image, height, bleed = 0 } of images) {
      add(height, (sheet, top) => sheet.pen.drawImage(image, PICTURE_MARGIN - bleed, top - bleed, width + 2 * bleed, height + 2 * bleed));
    }
    foot += 8;
    for (const { heading, keys } of legends) {
      addRows(flow(keys, width - 82, (key) => textWidth(key) + 26), (sheet, key, x, y) => {
        if (!key.x && !key.row) sheet.write(heading, x, y);
        sheet.fill(key.colour, key.estimated, x + 82, y - (key.thin ? 2 : 6), 11, key.thin ? 4 : 11);
        sheet.write(key.text, x + 98, y, { colour: "ink" });
      });
    }
    foot += legends.length ? 6 : 0;
    addText(notes);
    const sheet = new Sheet(canvas, foot + PICTURE_MARGIN, { start: 0, end: 1 });
    sheet.fill("paper", false, 0, 0, sheet.width, sheet.height);
    for (const step of steps) step(sheet);
    canvas.removeAttribute("style");
    return canvas;
  });
}

// An image cannot see the page's variables, so their values are written into it.
async function figurePicture(figure) {
  const svg = figure.querySelector("svg").cloneNode(true);
  const { width, height } = svg.viewBox.baseVal;
  const bleed = PICTURE_MARGIN; // a label may overhang
  const box = [-bleed, -bleed, width + 2 * bleed, height + 2 * bleed];
  for (const [name, value] of Object.entries({ viewBox: box.join(" "), width: box[2], height: box[3] })) svg.setAttribute(name, value);
  const text = offstage(width, (newCanvas) => {
    const style = getComputedStyle(newCanvas());
    for (const label of svg.querySelectorAll("text")) label.style.fontFamily = style.fontFamily;
    return new XMLSerializer().serializeToString(svg).replace(/var\((--\w+)\)/g, (_, name) => style.getPropertyValue(name));
  });
  const image = element("img", { src: `data:image/svg+xml,${encodeURIComponent(text)}` });
  await image.decode();
  const notes = figure.querySelector("figcaption").textContent;
  return compose({ title: svg.ariaLabel, source: figure.dataset.source, images: [{ image, height, bleed }], notes, width });
}

// `draw` gives a canvas, or the promise of one.
function pictureButtons(name, draw) {
  const said = element("output", { className: "note" });
  const png = async () => {
    const canvas = await draw();
    return new Promise((done) => canvas.toBlob(done));
  };
  const save = async () => {
    const stem = data.source.split(" · ")[0].replace(/\.(log|activity)\b.*/, "").replace(/[^\w.-]+/g, "-");
    const link = element("a", { href: URL.createObjectURL(await png()), download: `${stem}-${name}.png` });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60e3);
  };
  const copy = async () => {
    try {
      await navigator.clipboard.write([new ClipboardItem({ "image/png": png() })]);
      said.value = "Copied.";
    } catch {
      said.value = "This browser does not let the page copy a picture. Save it instead.";
    }
  };
  const buttons = [element("button", { onclick: save }, "Save picture"), element("button", { onclick: copy }, "Copy picture")];
  return element("div", { className: "saving" }, said, ...buttons);
}

for (const figure of document.querySelectorAll("figure[data-source]")) {
  figure.append(pictureButtons(figure.id, () => figurePicture(figure)));
}
