"""Logs in which every name is distinctive, and a search for those names."""

import json
import lzma
import re
from pathlib import Path

import polars as pl

from tests.adapters.bellperson.host import Host, Proof, window, winning
from tests.daemon import Job, simulate

CARD = "GPU-f00dcafe-b6ba-0851-a4ac-e237ac71130c"
PLANTED = re.compile(
    r"zanzibar|quokka|wombat|marmot|f00dcafe|deadbeef|203\.0\.113|2001:db8|(?<![\d.])(?:3141592|271828\d)",
    re.I,
)
ERROR = (
    "cannot open /home/quokka/Sealed Data/s-t03141592-2718281/p_aux on zanzibar-7 (nas.wombat.example, "
    f"203.0.113.9:2049, [2001:db8::7]) for f03141592, SectorId(2718281), sector 2718282, 3141592, card "
    f"{CARD} via quokka@marmot and http://wombat:1234/rpc after 2500 ms: out of memory"
)


def cuzk_log(**settings):
    jobs = [
        Job("porep-3141592-2718281", 4),
        Job("ps-porep-3141592-2718282-2718283", 4, fails_at=1),
        Job("marmot's job, the 2nd", 4),
        Job("deadbeef-1111-4222-8333-444455556666", 4),
        Job("wdpost-3141592-0-[27 18 28 1]", None, 20_000, "window-post"),
        Job("winpost-3141592-deadbeefdeadbeef", None, 40_000, "winning-post"),
    ]
    lines = simulate(jobs=jobs, **settings).text.splitlines()
    stamp = next(line[:27] for line in reversed(lines) if line[:2] == "20")
    lines += [
        f"{stamp}  INFO cuzk_daemon: listening addr=203.0.113.9:9820",
        f"{stamp}  INFO cuzk_core::srs_manager: loading SRS from disk circuit_id=porep-32g "
        "path=/home/quokka/my params/v28.params file_size_gib=44 owner=quokka",
        f"{stamp} ERROR cuzk_core::engine: Phase 7: PoRep proof self-check FAILED "
        "job_id=porep-3141592-2718281 proof_len=1920 sector=2718281 miner=3141592",
        f"{stamp} ERROR cuzk_core::engine: synthesis failed error={ERROR}",
        "thread 'main' panicked at /home/quokka/curio/cuzk-core/src/engine.rs:7:9:",
        "CUZK_TIMING: upload_ms=12 sector=2718281 miner_no=3141592 tenant=wombat",
        "TIMELINE,9x,GPU_END,marmot",
        "sshd: accepted key for quokka",
    ]
    return "".join(line + "\n" for line in lines)


def bellperson_log(form="text", **options):
    proofs = [
        Proof(0, sector=2718281, fault="fallback", error=ERROR),
        Proof(50, sector=2718282),
        winning(200),
        window(700, fault="faulty-sector"),
        Proof(900, sector=2718283, fault="panic"),
        Proof(1000, sector=2718284),
    ]
    text = Host(proofs, children="curio" in form).log(form, **options)
    for plain, planted in [
        ("/p/", "/home/quokka/"),
        ("/t/", "/mnt/wombat/"),
        ("/src/", "/home/quokka/src/"),
        ("/build/", "/home/quokka/"),
        (" rig ", " zanzibar-7 "),
        ("SectorId(9)", "SectorId(2718289)"),
        ("acquired a sector", "acquired a sector for marmot"),
    ]:
        text = text.replace(plain, planted)
    return re.sub(r'("Miner": ?)1234(, ?"Number": ?)', r"\g<1>3141592\g<2>271828", text)


def _each(wrap):
    return lambda text: "".join(wrap(line) + "\n" for line in text.splitlines())


WRAPPERS = {
    "bare": lambda text: text,
    "journal": _each(lambda line: f"Mar 13 10:00:00 zanzibar-7 cuzk[812]: {line}"),
    "journal-json": _each(lambda line: json.dumps({"_HOSTNAME": "zanzibar-7", "_PID": "8", "MESSAGE": line})),
    "docker": _each(lambda line: json.dumps({"log": line + "\n", "stream": "stderr", "tag": "zanzibar-7"})),
    "compose": _each(lambda line: f"zanzibar-7  | {line}"),
    "csv": _each(lambda line: '"zanzibar-7","' + line.replace('"', '""') + '","marmot"'),
}


def saved(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def unpacked(path):
    return lzma.decompress(path.read_bytes()).decode() if path.suffix == ".xz" else path.read_text()


def leaks_in(*outputs):
    """Each planted name with its surroundings, in texts and in a folder's files and their names."""
    texts = []
    for output in outputs:
        if not isinstance(output, Path):
            texts.append(output)
            continue
        for path in filter(Path.is_file, output.rglob("*")):
            texts += [str(path.relative_to(output)), path.read_bytes().decode(errors="replace")]
            if path.suffix == ".parquet":
                texts.append(pl.read_parquet(path).write_ndjson())
    return [text[max(at.start() - 60, 0) : at.end() + 30] for text in texts for at in PLANTED.finditer(text)]
