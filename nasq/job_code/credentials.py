"""Recognize the files that hold credentials or a whole ledger, and so are not sent with a job."""

import re
import zlib
from contextlib import suppress
from pathlib import Path

BACKUP_START = b'{"nasq_backup":'
"""How a backup of the ledger begins, once it is decompressed."""
MAY_HOLD_SECRETS = "it may hold secrets"

_FOLDERS = re.compile(r"\.(aws|azure|docker|gnupg|kube|ssh|env|env\..*)", re.DOTALL)
_FILES = re.compile(
    r".*\.env|\.?env\.(local|prod|production)|\.(env|envrc|netrc)([-._~].*)?|_netrc|.*\.env[.~](bak|old|orig)?"
    r"|\.(boto|git-credentials|npmrc|pgpass|pypirc|s3cfg|vault-token)|kaggle\.json"
    r"|\.?(credentials|secrets?)\.(ini|json|toml|ya?ml)",
    re.DOTALL | re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(
    rb'(^|"private_key": *")-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----(\r?\n|\\n)', re.M
)
_REDIS_DATA = re.compile(rb"REDIS\d{4}\xfa|\*2\r\n\$6\r\nSELECT\r\n")
_BYTES_READ = 8192
_VERSION_CONTROL = (".git", ".hg", ".svn")
# `why_secret` takes longer than to send a small file, so it is asked only about files that it might refuse.
_SUSPECT_NAME = re.compile(r"^[._]|env|kaggle|credential|secret", re.IGNORECASE)
_SUSPECT_STARTS = (b"\x1f\x8b", BACKUP_START, b"REDIS", b"*2\r\n")


def why_secret(path: Path) -> str | None:
    """Say why a file or a folder must not be sent, or return None. A link counts as its target too."""
    names = (path.name, path.resolve().name)
    if path.is_dir():
        if any(map(_FOLDERS.fullmatch, names)):
            return MAY_HOLD_SECRETS
        return None
    if any(map(_FILES.fullmatch, names)):
        return MAY_HOLD_SECRETS
    with path.open("rb") as file:
        start = file.read(_BYTES_READ)
    with suppress(zlib.error):
        start = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16).decompress(start, _BYTES_READ)
    if start.startswith(BACKUP_START) or _REDIS_DATA.match(start):
        return "it is a backup, with everyone's jobs"
    if path.suffix != ".py" and _PRIVATE_KEY.search(start):
        return "it holds a private key"
    return None


def why_left_out_of_data(path: str, start: bytes) -> str | None:
    """Say why a file or a folder is not sent with data: by its name, or else by the start of its content."""
    name = path.rpartition("/")[2]
    if name in _VERSION_CONTROL:
        return "it belongs to version control"
    if start:
        is_suspect = start.startswith(_SUSPECT_STARTS) or b"PRIVATE KEY" in start
    else:
        is_suspect = bool(_SUSPECT_NAME.search(name))
    if is_suspect:
        return why_secret(Path(path))
    return None
