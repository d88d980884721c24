"""Loading what an earlier release stored into a test's fleet, and running that release's commands."""

import json

import pytest

from tests.format_support.dump import (
    dump_bucket,
    dump_folder,
    dump_redis,
    load_bucket,
    load_folder,
    load_redis,
)
from tests.format_support.release import COMMITS, extract_release, has_release
from tests.harness import ROOT


class OldStore:
    """A private Redis and folder or bucket, filled with what a release wrote. No nasq has opened it yet."""

    def __init__(self, fleet, ledger_format, s3=None):
        self.fleet, self.format, self._s3 = fleet, ledger_format, s3
        self.fixtures = ROOT / "tests" / f"format_{ledger_format}"
        self._folder = fleet.folder / "home" / "artifacts"
        kind = "s3" if s3 else "folder"
        stored = json.loads((self.fixtures / f"{kind}.json").read_bytes())
        self.expected = json.loads((self.fixtures / f"{kind}.expected.json").read_bytes())
        fleet.redis.flushdb()  # the fleet's own client has stamped it with today's format
        load_redis(fleet.redis, stored["redis"])
        assert int(fleet.redis.get("nasq:format")) == ledger_format
        expire_if_the_clock_is_behind(fleet.redis)
        if s3:
            load_bucket(s3.bucket, fleet.mark, stored["files"])
        else:
            load_folder(self._folder, stored["files"])

    def id(self, name):
        return self.expected[name]["show"]["id"]

    def job(self, name):
        return self.client.job(self.id(name))

    def files(self, name):
        """Return the paths in the artifact store below a job's folder."""
        files = dump_bucket(self._s3.bucket, self.fleet.mark) if self._s3 else dump_folder(self._folder)
        return [path for path in files if path.startswith(self.id(name))]


def expire_if_the_clock_is_behind(redis):
    """Keep old members and leases expired even if Redis's clock is behind that of the fixture's making."""
    a_minute_ago = (redis.time()[0] - 60) * 1000
    keys = ["nasq:members:expiry"]
    for part in ("leases", "seats", "allocations"):
        keys += redis.keys(f"nasq:job:*:{part}")
    for key in filter(redis.exists, keys):
        redis.zadd(key, dict.fromkeys(redis.zrange(key, 0, -1), a_minute_ago), lt=True)


def contents(redis):
    """Return every key's value, without the time to live, which changes by itself."""
    return {key: entry | {"ttl": "ttl" in entry} for key, entry in dump_redis(redis).items()}


def release_folder(ledger_format, tmp_path_factory):
    """Return a folder with the files of the release that had this format, for PYTHONPATH."""
    commit = COMMITS[ledger_format]
    if not has_release(ROOT, commit):
        pytest.skip(f"this test runs the code of commit {commit}, which this checkout's git history lacks")
    folder = tmp_path_factory.mktemp("release")
    extract_release(ROOT, commit, folder)
    return folder
