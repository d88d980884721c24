"""Write `.env` with fresh secrets, unless it has them: `make_env.py [ADDRESS]`.

Both docker compose and nasq read it. ADDRESS is where Redis and S3 listen, and replaces an earlier one.
"""

from __future__ import annotations  # `make up` needs only the system's Python, which may be old

import re
import secrets
import sys
from ipaddress import IPv4Address
from pathlib import Path


def fresh() -> dict[str, str]:
    return {
        "NASQ_ADDRESS": "127.0.0.1",
        "NASQ_REDIS_PORT": "6380",
        "NASQ_REDIS_PASSWORD": secrets.token_hex(24),
        "NASQ_REDIS_URL": "redis://:${NASQ_REDIS_PASSWORD}@${NASQ_ADDRESS}:${NASQ_REDIS_PORT}/0",
        "NASQ_ARTIFACTS": "s3://nasq",
        "NASQ_S3_PORT": "8333",
        "NASQ_S3_ENDPOINT": "http://${NASQ_ADDRESS}:${NASQ_S3_PORT}",
        "NASQ_S3_ACCESS_KEY": secrets.token_hex(10),
        "NASQ_S3_SECRET_KEY": secrets.token_hex(24),
        "NASQ_FLOWER_PORT": "5555",
        "NASQ_FLOWER_AUTH": f"nasq:{secrets.token_hex(12)}",
        "NASQ_DASHBOARD_PORT": "5556",
        "NASQ_DASHBOARD_AUTH": f"nasq:{secrets.token_hex(12)}",
    }


def checked(address: str) -> str:
    try:
        if not IPv4Address(address).is_unspecified:
            return address
    except ValueError:
        pass
    sys.exit(f"ADDRESS: {address!r} is not the IPv4 address at which other machines reach this one")


def main(address: str = "") -> None:
    env = Path(".env")
    before = env.read_text("utf-8-sig") if env.exists() else ""
    present = set(re.findall(r"^\s*(?:export\s+)?(\w+)\s*=", before, re.MULTILINE))
    added = [f"{name}={value}" for name, value in fresh().items() if name not in present]
    text = "\n".join([*before.splitlines(), *added, ""])
    if address:
        text = re.sub(r"\bNASQ_ADDRESS\s*=.*", f"NASQ_ADDRESS={checked(address)}", text)
    if text != before:
        env.touch()
        env.chmod(0o600)
        env.write_text(text, "utf-8")
        print("Wrote .env; users and passwords are in NASQ_DASHBOARD_AUTH and NASQ_FLOWER_AUTH")
    for name in ("NASQ_REDIS_URL", "NASQ_ARTIFACTS", "NASQ_S3_ENDPOINT"):
        if f"{name}={fresh()[name]}" not in text:
            print(
                f"Warning: {name} in .env may not name this fleet; remove it to have it set", file=sys.stderr
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
