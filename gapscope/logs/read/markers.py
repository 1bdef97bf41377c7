"""The grammar files, and the texts by which a prover's lines can be picked out before they are parsed.

This module imports no large library, since `fetch` needs it too. docs/development.md explains the keys.
"""

import tomllib
from functools import cache
from importlib import resources
from typing import Any

_LAST = 1000


@cache
def grammar_files() -> dict[str, dict[str, Any]]:
    """Every TOML file in `gapscope.parsers` by name, in the order that they ask for."""
    files = {
        file.name: tomllib.loads(file.read_text("utf-8"))
        for file in resources.files("gapscope.parsers").iterdir()
        if file.name.endswith(".toml")
    }
    return dict(sorted(files.items(), key=lambda item: (item[1].get("order", _LAST), item[0])))


def listed(key: str) -> list[str]:
    """The entries that all the grammars have under a key, once each."""
    return list(dict.fromkeys(entry for file in grammar_files().values() for entry in file.get(key, ())))


@cache
def hints() -> tuple[bytes, ...]:
    """Every line that a grammar can read holds one of these, even with colour codes in it."""
    texts = {*listed("signs"), *listed("hints")}
    return tuple(
        sorted(text.encode() for text in texts if not any(other in text for other in texts - {text}))
    )


@cache
def signs() -> tuple[bytes, ...]:
    return tuple(sign.encode() for sign in listed("signs"))


def find_sign(data: bytes, start: int = 0) -> int:
    """Where the first text stands that only a prover prints, or -1."""
    found, end = -1, len(data)
    for sign in signs():
        if (at := data.find(sign, start, end)) >= 0:
            found, end = at, at + len(sign)
    return found


def has_hint(text: bytes) -> bool:
    return any(hint in text for hint in hints())


def identifying_pattern(prover: str) -> str:
    """For `grep -E`: what tells a prover's own log from another program's that mentions it."""
    files = (file for file in grammar_files().values() if file.get("prover") == prover)
    return "|".join(pattern for file in files for pattern in file.get("identified_by", ()))


def provers() -> str:
    """The provers whose logs users bring, as a message names them."""
    return " or ".join(file["prover"] for file in grammar_files().values() if "capture" in file)


def how_to_capture() -> str:
    return " ".join(file["capture"] for file in grammar_files().values() if "capture" in file)
