"""Asking nvidia-smi for fields of which a driver may know only some."""

import re
from collections.abc import Callable, Sequence

# What drivers call a field if they do not know its current name.
_OLDER_NAMES = {
    "pcie.link.gen.gpucurrent": "pcie.link.gen.current",
    "clocks_event_reasons.active": "clocks_throttle_reasons.active",
}
_REFUSAL = re.compile(r'^Field "(\S+)" is not a valid field to query', re.MULTILINE)


def ask_known_fields(fields: Sequence[str], ask: Callable[[str], bytes]) -> tuple[dict[str, str], bytes]:
    """The fields that the driver knows, each with its name there, and its answer to a query for them.

    nvidia-smi refuses a whole query over one field, and names it. That field is then asked for by its older
    name, or left out. The first field is never left out, since rows are recognised by it.
    """
    names = {field: field for field in fields}
    while True:
        answer = ask(",".join(names.values()))
        refusal = _REFUSAL.search(answer.decode(errors="replace"))
        refused = next((field for field, name in names.items() if refusal and name == refusal[1]), None)
        if refused is None or refused == fields[0]:
            return names, answer
        if older := _OLDER_NAMES.get(names[refused]):
            names[refused] = older
        else:
            del names[refused]
