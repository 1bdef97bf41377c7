import json

import pytest

from gapscope.evidence.profile import DeviceProfile, read_profile, write_profile
from gapscope.util.errors import GapscopeError
from tests.helpers import ROOT

PROFILE = DeviceProfile(
    "Some GPU", 16000, 24.5, 20.0, 9.0, 4.0, 22, {"ntt_ns_per_element": 5.0, "h_msm_ns_per_point": 20.0}
)


def test_a_profile_survives_the_round_trip(tmp_path):
    write_profile(tmp_path / "card.json", PROFILE)
    assert read_profile(tmp_path / "card.json") == PROFILE


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("gpu_name", 3),
        ("gpu_memory_mib", 1.5),
        ("log_domain", True),
        ("pinned_gbps", 0),
        ("pinned_gbps", "fast"),
        ("pageable_gbps", float("nan")),
        ("h_msm_ns_per_point", float("inf")),
        ("pinned_gbps", 1e-320),
        ("gpu_memory_mib", 10**400),
        ("ntt_ns_per_element", None),
    ],
)
def test_a_bad_value_is_named_with_the_remedy(tmp_path, key, value):
    path = tmp_path / "card.json"
    write_profile(path, PROFILE)
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: value}))
    with pytest.raises(GapscopeError, match=f"{key} is not .*gapscope calibrate"):
        read_profile(path)


def test_keys_from_a_later_release_are_ignored(tmp_path):
    path = tmp_path / "card.json"
    write_profile(path, PROFILE)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"clock_mhz": 1980}))
    assert read_profile(path) == PROFILE


def test_a_number_too_large_for_a_float_is_named(tmp_path):
    path = tmp_path / "card.json"
    write_profile(path, PROFILE)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"pinned_gbps": 10**400}))
    with pytest.raises(GapscopeError, match="damaged: pinned_gbps"):
        read_profile(path)


def test_a_released_profile_opens_whole(tmp_path):
    released = ROOT / "fixtures" / "released" / "profile.json"
    write_profile(tmp_path / "again.json", read_profile(released))
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(released.read_text())
