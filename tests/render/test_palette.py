import numpy as np
import pytest

from gapscope.adapters import all_causes
from gapscope.adapters.cuzk.vocabulary import PHASES
from gapscope.render.palette import CAUSE_COLOURS, COLOURS

# On linear RGB, at full severity: Machado, Oliveira and Fernandes (2009).
VISION = {
    "normal": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def linear(names, scheme):
    rgb = np.array([list(bytes.fromhex(getattr(COLOURS[name], scheme)[1:])) for name in names]) / 255
    return np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)


def lab(rgb):
    xyz = np.clip(rgb, 0, 1) @ TO_XYZ.T / TO_XYZ.sum(axis=1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).T
    return np.column_stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("vision", VISION)
def test_chart_colours_stay_apart(vision, scheme):
    names = sorted({*CAUSE_COLOURS, *(phase.colour for phase in PHASES.values()), "paper"})
    seen = lab(linear(names, scheme) @ np.transpose(VISION[vision]))
    distances = np.linalg.norm(seen[:, None] - seen, axis=2)
    assert distances[np.triu_indices(len(names), 1)].min() > 15


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("text", ["ink", "muted", "link"])
@pytest.mark.parametrize("ground", ["paper", "panel"])
def test_text_has_enough_contrast(text, ground, scheme):
    darker, lighter = sorted(linear([text, ground], scheme) @ TO_XYZ[1])
    assert (lighter + 0.05) / (darker + 0.05) >= 4.5


def test_every_cause_and_phase_has_a_colour():
    assert set(CAUSE_COLOURS) == set(all_causes())
    assert {phase.colour for phase in PHASES.values()} <= set(COLOURS)


def test_a_light_colour_names_one_variable():
    assert len({colour.light for colour in COLOURS.values()}) == len(COLOURS)
