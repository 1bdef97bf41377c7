"""The colours of every chart. They stay apart under the three kinds of colour blindness, light or dark."""

from typing import NamedTuple


class Colour(NamedTuple):
    light: str
    dark: str


# Each is the CSS variable --NAME, and the class .c-NAME sets --c to it.
CAUSE_COLOURS = {
    "compute": Colour("#1e73be", "#4792e8"),
    "locked_work": Colour("#365484", "#607eae"),
    "h2d_vectors": Colour("#c84b2b", "#e6684e"),
    "h2d_points": Colour("#f7d039", "#f7d06b"),
    "barrier_wait": Colour("#87193c", "#b33073"),
    "cpu_msm": Colour("#de85c7", "#ff9fd4"),
    "lock_overhead": Colour("#3eaa8b", "#3ec492"),
    "handoff": Colour("#b1a92a", "#a6aa1b"),
    "starved": Colour("#482692", "#774bdb"),
    "no_work": Colour("#c8c8c9", "#3f4247"),
    "unattributed": Colour("#566769", "#899ca5"),
}
PAGE_COLOURS = {
    "paper": Colour("#ffffff", "#15181d"),
    "panel": Colour("#f5f6f8", "#1d2128"),
    "rule": Colour("#e0e3e8", "#30353e"),
    "muted": Colour("#5b6470", "#9ca5b1"),
    "ink": Colour("#1a1f26", "#e7eaee"),
    "link": Colour("#1660a5", "#7db7f7"),
}
COLOURS = {**CAUSE_COLOURS, "light_compute": Colour("#8dcfff", "#9ee3ff"), **PAGE_COLOURS}

# The causes of a trace with no log, and whose colour each takes.
ALIASES = {
    "upload": "h2d_vectors",
    "download": "h2d_points",
    "device_copy": "lock_overhead",
    "idle": "no_work",
}


def palette_css() -> str:
    """What is printed, or inside the class .light, keeps the light colours."""
    light = "".join(f"--{name}:{colour.light};" for name, colour in COLOURS.items())
    light += "".join(f"--{name}:var(--{colour});" for name, colour in ALIASES.items())
    dark = "".join(f"--{name}:{colour.dark};" for name, colour in COLOURS.items())
    classes = "".join(f".c-{name}{{--c:var(--{name})}}" for name in (*COLOURS, *ALIASES))
    return f":root,.light{{{light}}}@media screen and (prefers-color-scheme:dark){{:root{{{dark}}}}}{classes}"
