"""The folders to which logrotate may move a log's rotations."""

import posixpath
import re
from fnmatch import fnmatchcase

_USUAL_OLD_FOLDERS = ("old", "archive", "rotated")


def old_folders(log: str, logrotate_config: str) -> list[str]:
    """Where else the rotations of `log` may lie: logrotate's `olddir` for it, and folders of a usual name."""
    text = re.sub(r"(?m)^\s*#.*", "", logrotate_config)
    stanza = re.compile(r"""((?:^[ \t]*["'/~][^{\n]*\n?)+)\s*\{(.*?)^\s*\}""", re.MULTILINE | re.DOTALL)
    settings = [stanza.sub("", text)]
    for names, body in stanza.findall(text):
        if any(fnmatchcase(log, "".join(name)) for name in re.findall(r""""(.*?)"|'(.*?)'|(\S+)""", names)):
            settings.append(body)
    configured = re.findall(r"""(?m)^\s*olddir[\s=]+["']?(.*?)["']?\s*$""", "\n".join(settings))
    folder = posixpath.dirname(log)
    return [posixpath.join(folder, name.rstrip("/")) for name in (*configured[-1:], *_USUAL_OLD_FOLDERS)]
