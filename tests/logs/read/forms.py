"""The sample log as operators save it: {name: bytes}."""

import bz2
import csv
import gzip
import io
import json
import lzma

import zstandard

from tests.logs.texts import COLOURED, PLAIN, is_stdout, joined

DATA = joined(COLOURED)
HALF = len(DATA) // 2
STAMP = "2026-03-13T10:00:01.123456789Z"
PREFIXES = {
    "journal-short": "Mar  3 10:00:{s:02} prover cuzk[812]: ",
    "journal-iso": "2026-03-13T10:00:{s:02}+00:00 prover cuzk[812]: ",
    "journal-full": "Fri 2026-03-13 10:00:{s:02} UTC prover cuzk[812]: ",
    "journal-monotonic": "[{n:>5}.000123] prover cuzk[812]: ",
    "journal-unix": "17733960{s:02}.000123 prover cuzk[812]: ",
    "journal-verbose": "    MESSAGE=",
    "syslog-5424": "<30>1 2026-03-13T10:00:{s:02}Z prover cuzk 812 - - ",
    "compose": "\x1b[36mcuzk-1  | \x1b[0m",
    "kubectl": "[pod/cuzk-7d9f/cuzk] " + STAMP + " ",
    "cri": STAMP + " stderr F ",
    "ts": "Mar 13 10:00:{s:02} ",
    "grep-n": "{n}:",
    "grep-H": "/var/log/cuzk.log:",
    "cat-n": "{n:>6}\t",
    "another-logger": STAMP + " INFO ",
    "no-space": "[{n}]",
}


def stream(line):
    return "stdout" if is_stdout(line) else "stderr"


def journal_record(line):
    return {
        "_HOSTNAME": "prover",
        "_CMDLINE": "/usr/local/bin/cuzk",
        "MESSAGE": list(line.encode()) if "\x1b" in line else line,
    }


def docker_partials():
    for line in COLOURED:
        for text in (line[:20], line[20:] + "\n"):
            yield json.dumps({"log": text, "stream": stream(line), "time": STAMP})


def cri_partials():
    for line in COLOURED:
        yield f"{STAMP} {stream(line)} P {line[:20]}"
        yield f"{STAMP} {stream(line)} F {line[20:]}"


def journal_export():
    for line in COLOURED:
        text = line.encode()
        framed = b"\n" + len(text).to_bytes(8, "little") if "\x1b" in line else b"="
        yield b"_HOSTNAME=prover\nMESSAGE" + framed + text + b"\n\n"


def as_csv():
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([STAMP, line, "cuzk"] for line in PLAIN)
    return text.getvalue().encode()


def among_other_programs():
    for line in COLOURED:
        yield line
        yield '{"level":"info","msg":"task done","caller":"harmonytask/task.go:12"}'
        yield "2026-03-13T10:00:01.123Z\tINFO\tcurio\tseal/task.go:77\tcuzk job submitted"


VAST = [{"src": "cuzk", "text": line, "ts": STAMP} for line in COLOURED]
FORMS = {
    **{
        name: joined(prefix.format(n=n, s=n % 60) + line for n, line in enumerate(COLOURED, 1))
        for name, prefix in PREFIXES.items()
    },
    **{
        f"escape-as-{escape!a}": DATA.replace(b"\x1b", escape.encode())
        for escape in ("^[", "#033", "\\033", "\\x1b", "\\u001b", "\\e", "ESC", "<0x1b>", "\u241b", "")
    },
    "grep-colour": DATA.replace(b"_TIMING", b"\x1b[01;31m\x1b[K_TIMING\x1b[m\x1b[K"),
    "no-colour": joined(PLAIN),
    "crlf": joined(COLOURED, "\r\n"),
    "cr-cr-lf": joined(COLOURED, "\r\r\n"),
    "cr": joined(COLOURED, "\r"),
    "cat-A": joined(COLOURED, "^M$\n").replace(b"\x1b", b"^["),
    "non-breaking-spaces": joined(PLAIN).replace(b" ", "\xa0".encode()),
    "trailing-spaces": joined(COLOURED, "  \n"),
    "stray-byte-at-line-ends": DATA.replace(b"\n", b"\xff\n"),
    "bom": b"\xef\xbb\xbf" + DATA,
    **{name: DATA.decode().encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "utf-32-be-bom": ("\ufeff" + DATA.decode()).encode("utf-32-be"),
    "utf-16-be-bom": ("\ufeff" + DATA.decode()).encode("utf-16-be"),
    "utf-16-appended": joined(PLAIN[:300]) + joined(PLAIN[300:], "\r\n").decode().encode("utf-16"),
    "no-final-newline": DATA[:-1],
    "copytruncate-hole": bytes(300_000) + DATA,
    "title-and-blanks": b"root@prover:~# cat cuzk.log\n\n" + joined(COLOURED, "\n\n"),
    "other-programs": joined(among_other_programs()),
    "newest-first": joined(reversed(COLOURED)),
    "gzip-members": gzip.compress(DATA[:HALF]) + gzip.compress(DATA[HALF:]) + bytes(512),
    "gzip-twice": gzip.compress(gzip.compress(DATA)),
    "gzip-of-utf-16": gzip.compress(DATA.decode().encode("utf-16")),
    "zstd-frames": b"\x50\x2a\x4d\x18\x01\0\0\0x"
    + zstandard.compress(DATA[:HALF])
    + zstandard.compress(DATA[HALF:]),
    "xz-streams": lzma.compress(DATA[:HALF]) + lzma.compress(DATA[HALF:]),
    "bzip2-streams": bz2.compress(DATA[:HALF]) + bz2.compress(DATA[HALF:]),
    "journal-json": joined(json.dumps(journal_record(line)) for line in COLOURED),
    "journal-json-pretty": joined(
        json.dumps(journal_record(line), indent="\t", separators=(",", " : ")) for line in COLOURED
    ),
    "journal-json-seq": joined("\x1e" + json.dumps(journal_record(line)) for line in COLOURED),
    "journal-export": b"".join(journal_export()),
    "docker-json": joined(json.dumps({"log": line + "\n", "stream": stream(line)}) for line in COLOURED),
    "docker-partials": joined(docker_partials()),
    "fluent-json": joined(json.dumps({"date": 1.5, "log": line}) for line in COLOURED),
    "cri-partials": joined(cri_partials()),
    "vast-array": json.dumps(VAST).encode(),
    "vast-pretty": json.dumps({"lines": VAST}, indent=2).encode(),
    "one-json-string": json.dumps({"output": DATA.decode()}).encode(),
    "csv": as_csv(),
    "logfmt": joined(f"ts={STAMP} msg={json.dumps(line)} unit=cuzk" for line in COLOURED),
}
