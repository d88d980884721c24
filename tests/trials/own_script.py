"""A training script that knows nothing of nasq."""

import argparse
import random
import sys
from pathlib import Path

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--augment", action="store_true")
    parser.add_argument("--clip", type=float)
    parser.add_argument("--widths", type=int, nargs="+", default=[])
    parser.add_argument("--seed", type=int)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--status", type=int, default=0)
    given = parser.parse_args()
    if given.out:
        (given.out / "model").write_text(
            f"{sys.argv[0]} {sys.path[0] == str(Path.cwd())} {'decimal' in sys.modules}"
        )
    if given.status == 1:
        raise KeyError("lost")
    noise = random.Random(given.seed).random() if given.seed is not None else 0
    print(f"score={sum(given.widths) + 100 * given.augment + 1000 * (given.clip is None) + noise}")
    sys.exit(given.status)
