"""Reading a cuzk.toml, checking it, and writing a better one."""

import pytest

from gapscope.evidence.config import config_beside, read_config
from gapscope.util.errors import GapscopeError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_gives_the_same_values(tmp_path, encoding):
    path = tmp_path / "rig.log.cuzk.toml"
    path.write_bytes('[memory]\r\ntotal_budget = "400GiB"  # café\r\n'.encode(encoding))
    assert config_beside(tmp_path / "rig.log").values == {"memory.total_budget": "400GiB"}
    assert config_beside(tmp_path / "other.log") is None


@pytest.mark.parametrize("last_line", ["total_budget = 400GiB\n", 'total_budget = "400GiB'])
def test_invalid_toml_gets_its_line_number(tmp_path, last_line):
    path = tmp_path / "cuzk.toml"
    path.write_text(f"# rig 7\n[memory]\n{last_line}")
    with pytest.raises(GapscopeError, match=r"not valid TOML.*line 3"):
        read_config(path)
