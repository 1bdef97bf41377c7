"""Holding a diagnosis to a recording's truth. A point is one percent of a GPU's window."""

from tests.helpers import truth

ESTIMATED = ("compute", "h2d_vectors", "h2d_points", "lock_overhead")


def check_estimates(diagnosis, name, *, error_points, range_points):
    true = {gpu["gpu"]: gpu for gpu in truth(name)["gpus"]}
    rows = [row for row in diagnosis.to_polars("causes").to_dicts() if row["cause"] in ESTIMATED]
    assert len(rows) == len(ESTIMATED) * len(true)
    for row in rows:
        true_ms, point = true[row["gpu"]]["causes"][row["cause"]], true[row["gpu"]]["window_ms"] / 100
        assert row["basis"] == "estimated"
        assert abs(row["ms"] - true_ms) <= error_points * point, row
        assert row["low_ms"] - point / 2 <= true_ms <= row["high_ms"] + point / 2, row
        assert row["high_ms"] - row["low_ms"] <= range_points * point, row
