"""What the browser tests ask of a page."""

import re

from gapscope.analysis.window import parse_moment
from gapscope.render.palette import COLOURS

PHONE = 360
ROWS = "#partition-table tbody tr:visible"
PAINTED = """(canvas, rgb) => {
  const pen = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  pen.drawImage(canvas, 0, 0);
  const pixels = new Uint32Array(pen.getImageData(0, 0, canvas.width, canvas.height).data.buffer);
  const at = pixels.indexOf(new Uint32Array(new Uint8Array([...rgb, 255]).buffer)[0]);
  return at < 0 ? null : {x: at % canvas.width + 2, y: Math.floor(at / canvas.width) + 2};
}"""


def rgb(name, scheme="light"):
    return tuple(bytes.fromhex(getattr(COLOURS[name], scheme)[1:]))


def settle(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def painted(page, name, scheme="light", canvas="#lanes"):
    """A point just inside the topmost patch of this colour on the timeline, or None."""
    settle(page)
    return page.locator(canvas).evaluate(PAINTED, list(rgb(name, scheme)))


def view(page):
    """The start and length, in ms, of what the timeline says it shows."""
    settle(page)
    start, end = map(parse_moment, re.search(r"([\w.]+) to ([\w.]+)\)?$", page.inner_text("#view")).groups())
    return start, end - start


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
