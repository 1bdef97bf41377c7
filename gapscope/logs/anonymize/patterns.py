"""The forms by which a name can be recognised in any text. Each has a group that is named for its kind."""

import re

_NUMBER_WORD = r"ids?|idx|index|no|nr|num(?:ber)?s?"
MINER_KEY = (
    rf"(?i:(?:[a-z]+_){{0,3}}(?:(?:miner|provider|actor)(?:[_ ]?(?:{_NUMBER_WORD}|addr(?:ess)?))?"
    r"|(?:sp|prover)_?id))"
)
SECTOR_KEY = rf"(?i:(?:[a-z]+_){{0,3}}sector(?:[_ ]?(?:{_NUMBER_WORD})|s(?=\W{{1,4}}\[|\[| \[))?)|Number"
CURIO_JOB = re.compile(r"((?:ps-)?(?:porep|snap|wdpost|winpost))-(?:(\d+)(?:-(.+))?|.*)", re.DOTALL)
SOURCE_FILE = re.compile(r"(?:^|/)([\w-]+\.(?:rs|cuh?|[ch]pp|go))$")
# A panic is taken for the prover's if its path has one of these, so they stay.
CRATE = re.compile(
    r"cuzk|bell(?:person|pepper)|groth16|supra_?seal|sppark|ec.gpu|rust.gpu.tools|rustacuda|blst|neptune"
    r"|filecoin(?:.proofs)?|storage.proofs(?:.(?:core|post|update))?"
)
PROGRAM = re.compile(r"(?:lotus|curio|damocles|cuzk)(?:-(?:miner|worker|bench|manager|daemon))?")
FETCHED_LOG = r"[\w@.+-]{1,255}\.log\.gz"  # named after its host and its file there

_TO_VALUE = r"""\\?["']?(?:\s?[:=#]\s?|\s|-)?\\?["']?(?:\w*[(\[])?"""
_NUMBERS = r"(?<=\[)\d+(?:[, ]+\d+)*|\d+(?![A-Za-z0-9]|\.\d)"
_IN_PATH = r"""[^\s"'`\\,;:()\[\]{}<>|]"""
_PATH_END = rf"{_IN_PATH}*(?<!\.)"
_HEX = "[0-9A-Fa-f]"
_PORT = r"(?::\d{1,5}\b)?"
_LABEL = r"[A-Za-z0-9][\w-]{0,62}"
_NOT_A_COUNTRY = "rs|go|cu|md|py|so|gz|xz|vk|sh|ms"
_DOMAIN = (
    rf"com|net|org|local|lan|internal|cloud|dev|xyz|tech|corp|home|example|(?!{_NOT_A_COUNTRY})[a-z]{{2}}"
)

PATHS = [
    r"""(?P<address_url>\b[a-z][a-z0-9+]{1,15}://[^\s"'\\<>)]+(?<![.,:;]))""",
    r"""(?<=["'`])(?P<path_quoted>~?/[^"'`\\\n]+)(?=\\?["'`])""",
    # A folder's name may hold spaces, which shows where a later word has a slash.
    rf"(?<![\w.~)/])(?P<path>(?:~\w*|\.\.?)?/(?=[\w.~])"
    rf"(?:{_IN_PATH}*(?: (?!/){_IN_PATH}+?){{1,2}}?/)*{_PATH_END})",
    r"""(?P<path_windows>\b[A-Za-z]:\\[^"'\n:]*[^"'\n:\\ ])""",
    rf"(?<![\w./-])(?P<path_relative>[\w.@-]{{2,}}+/(?:[\w.@-]{{2,}}+/|[\w@-]++\.[a-z]){_PATH_END})",
]
OTHERS = [
    r"(?<![A-Za-z0-9])(?P<job>(?:ps-)?(?:(?:porep|snap)(?:-\d+){1,3}|winpost-\d+(?:-\w+)?"
    r"|wdpost-\d+(?:-\d+)?(?:-\[[\d ]*\]?)?))(?![A-Za-z0-9])",
    r"\bs-[ft]0(?P<miner_of_file>\d+)-(?P<sector_of_file>\d+)",
    r"(?<![A-Za-z0-9])[ft]0(?P<miner_address>\d+)(?![A-Za-z0-9])",
    rf"(?<![A-Za-z])(?:{MINER_KEY}){_TO_VALUE}(?P<miner>{_NUMBERS})",
    rf"(?<![A-Za-z])(?:{SECTOR_KEY}){_TO_VALUE}(?P<sector>{_NUMBERS})",
    rf"(?P<card>(?:GPU|MIG)-{_HEX}{{4,8}}(?:-{_HEX}{{1,12}}){{0,4}})(?![A-Za-z0-9])",
    rf"(?P<id_uuid>{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}})",
    # API tokens, wallets, peers, content ids, keys and hashes.
    r"(?<![\w-])(?P<id_token>eyJ[\w-]{10,}(?:\.[\w-]+)*)",
    r"(?<![\w-])(?P<id>(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{32,})",
    rf"(?<![\w.-])(?P<host_user>[\w.-]++@{_LABEL}(?:\.{_LABEL})*{_PORT})",
    rf"(?<![\d.])(?P<address>\d{{1,3}}(?:\.\d{{1,3}}){{3}}{_PORT})(?!\.?\d)",
    rf"(?<![\w:])(?P<address_v6>(?:{_HEX}{{1,4}}:){{5,7}}{_HEX}{{1,4}}"
    rf"|(?=[A-Fa-f:]*\d)(?:{_HEX}{{1,4}}:){{1,6}}(?::{_HEX}{{1,4}}){{1,6}})(?!\w)",
    rf"(?<![\w.-])(?P<host>(?:{_LABEL}\.)+(?:{_DOMAIN})(?![\w(-]|\.\w){_PORT})",
    r"(?<![\w.:/-])(?P<host_with_port>[a-z][\w-]{{1,62}}:\d{{2,5}})(?![\w:.]*\w)",
]
IN_ERRORS = [
    # A number that is neither a place in a file nor a quantity.
    r"(?<![\w.:-])(?P<number>\d{4,12})(?![\w%-]|[.:]\d| ?(?:[mnµu]?s|[KMGT]i?B|bytes|seconds)\b)",
    # A word that stands where a host would, and is numbered as hosts are.
    r"(?:(?<=\b(?:on|at|to) )|(?<=\b(?:from|host|node) ))"
    r"(?P<numbered>[a-z][a-z_-]{2,40}+\d[\w-]*+)(?![.:/]\w)",
]
