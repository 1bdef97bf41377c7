"""The envelope of every JSON file that gapscope stores: a format name and a version."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gapscope.core.errors import GapscopeError
from gapscope.core.files import write_text


def write_versioned(path: Path, format_name: str, version: int, body: Mapping[str, Any]) -> None:
    write_text(path, json.dumps({"format": format_name, "version": version, **body}, indent=2) + "\n")


def read_versioned(path: Path, format_name: str, newest: int, remedy: str) -> dict[str, Any]:
    """The file's keys, `version` among them. `remedy` says how to make a good file."""
    try:
        stored = json.loads(path.read_bytes())
    except OSError as problem:
        raise GapscopeError(f"cannot read {path}: {problem.strerror}. {remedy}") from problem
    except (ValueError, RecursionError) as problem:
        raise GapscopeError(f"{path} is not JSON, so it is no {format_name} file. {remedy}") from problem
    if not isinstance(stored, dict) or stored.get("format") != format_name:
        raise GapscopeError(f"{path} is not a {format_name} file. {remedy}")
    version = stored.get("version")
    if not isinstance(version, int) or version < 1:
        raise GapscopeError(f"{path} has no valid format version. {remedy}")
    if version > newest:
        raise GapscopeError(f"{path} has format version {version}, from a later gapscope. Upgrade gapscope.")
    return stored
