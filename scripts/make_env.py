"""Write `.env` with fresh secrets. Both docker compose and nasq read it."""

import os
import secrets
from pathlib import Path

NOBODY = 65534


def main() -> None:
    password = secrets.token_hex(24)
    user, group = (os.getuid(), os.getgid()) if os.getuid() else (NOBODY, NOBODY)
    artifacts = Path("artifacts")
    artifacts.mkdir(exist_ok=True)
    os.chown(artifacts, user, group)
    settings = {
        "NASQ_REDIS_PASSWORD": password,
        "NASQ_REDIS_PORT": "6380",
        "NASQ_REDIS_URL": "redis://:${NASQ_REDIS_PASSWORD}@127.0.0.1:${NASQ_REDIS_PORT}/0",
        "NASQ_FLOWER_AUTH": f"nasq:{secrets.token_hex(12)}",
        "NASQ_ARTIFACTS": "./artifacts",
        "NASQ_USER": f"{user}:{group}",
    }
    env = Path(".env")
    env.touch(mode=0o600, exist_ok=False)
    env.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    print("Wrote .env; Flower's user and password are in NASQ_FLOWER_AUTH")


if __name__ == "__main__":
    main()
