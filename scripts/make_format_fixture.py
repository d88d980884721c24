"""Write the stores in `tests/format_N/` with the code of the release that had ledger format N.

Run `.venv/bin/python scripts/make_format_fixture.py N` after `make test-tools` has installed SeaweedFS.
It takes about three minutes. Ids and times differ from run to run, so run it only to add a case.

The script extracts the release's commit and starts itself again with that on PYTHONPATH. From then on, `nasq`
and `tests` are the commit's, apart from `tests.format_support` and `tests.support`.
"""

import gzip
import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SUPPORT = ROOT / "tests" / "format_support"
LEASE_SECONDS = 6
NEUTRAL_HOST, NEUTRAL_USER, NEUTRAL_FOLDER = "example-host", "example", "/srv/example"


def start_again_in_the_release(ledger_format):
    release = runpy.run_path(str(SUPPORT / "release.py"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        source = folder / "release"
        source.mkdir()
        release["extract_release"](ROOT, release["COMMITS"][ledger_format], source)
        shutil.copytree(SUPPORT, source / "tests" / "format_support", dirs_exist_ok=True)
        shutil.copytree(ROOT / "tests" / "support", source / "tests" / "support", dirs_exist_ok=True)
        (source / ".tools").symlink_to(ROOT / ".tools")
        # The host's name goes into members, GPU ids and Celery's messages.
        (source / "sitecustomize.py").write_text(
            f"import socket\nsocket.gethostname = lambda: {NEUTRAL_HOST!r}\n"
        )
        env = {name: value for name, value in os.environ.items() if not name.startswith(("NASQ_", "AWS_"))}
        env |= {"PYTHONPATH": str(source), "LOGNAME": NEUTRAL_USER, "USER": NEUTRAL_USER}
        command = [sys.executable, Path(__file__).resolve(), str(ledger_format), folder]
        return subprocess.call(command, cwd=folder, env=env)


def make_store(ledger_format, name, folder, s3):
    from tests.format_support.dump import dump_bucket, dump_folder, dump_redis
    from tests.format_support.observe import observe
    from tests.format_support.scenario import Scenario
    from tests.harness import Fleet
    from tests.support.web import fetch, start_dashboard

    fixtures = ROOT / "tests" / f"format_{ledger_format}"
    fixtures.mkdir(exist_ok=True)
    (folder / name).mkdir()
    with closing(Fleet(folder / name, lease=LEASE_SECONDS, s3=s3)) as fleet:
        Scenario(fleet, ledger_format).run()
        url = start_dashboard(fleet).url.rstrip("/")
        expected = {
            job.name: observe(job, fleet.nasq("show", job.id, "--json").out(), lambda at: fetch(url + at)[1])
            for job in fleet.client.jobs()
        }
        files = dump_bucket(s3.bucket, fleet.mark) if s3 else dump_folder(fleet.folder / "home" / "artifacts")
        keys = dump_redis(fleet.redis)
        if ledger_format >= 2 and not s3:
            fleet.nasq("backup", "backup.gz")
            backup = (fleet.folder / "backup.gz").read_bytes()
            assert_holds_no_path(gzip.decompress(backup).decode(errors="replace"), folder)
            (fixtures / "backup.gz").write_bytes(backup)
    # A log's length is stored beside it, so `write` must have no path to replace in one.
    assert_holds_no_path(json.dumps([files, [keys[key] for key in keys if key.endswith(":logs")]]), folder)
    write(fixtures / f"{name}.json", {"redis": keys, "files": files}, 2, folder)
    write(fixtures / f"{name}.expected.json", expected, 3, folder)


def assert_holds_no_path(text, folder):
    plain = text.replace("\\", "")  # Redis's JSON escapes each slash
    for path in (folder, ROOT, sys.prefix, sys.base_prefix):
        assert f"{path}/" not in plain, f"a fixture would hold the path {path}"


def as_json(value, depth):
    """Return JSON in which each entry of the outer `depth` levels has a line of its own."""
    if depth == 0 or not isinstance(value, dict):
        return json.dumps(value, sort_keys=True, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    entries = [f"{json.dumps(key)}:{as_json(value[key], depth - 1)}" for key in sorted(value)]
    return "{\n" + ",\n".join(entries) + "\n}"


def write(path, value, depth, folder):
    """Write a fixture file, with a neutral path in place of the temporary `folder`."""
    text = as_json(value, depth).replace(str(folder), NEUTRAL_FOLDER)
    assert_holds_no_path(text, folder)
    path.write_text(text + "\n", encoding="utf-8")
    print(f"Wrote {path.name}: {len(text) // 1000} kB")


def make_stores(ledger_format, folder):
    import nasq
    from tests.support.seaweed import Seaweed

    assert Path(nasq.__file__).is_relative_to(folder), f"{nasq.__file__} is not the release's"
    assert socket.gethostname() == NEUTRAL_HOST
    make_store(ledger_format, "folder", folder, None)
    (folder / "seaweed").mkdir()
    with closing(Seaweed(folder / "seaweed")) as s3:
        make_store(ledger_format, "s3", folder, s3)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [number]:
            sys.exit(start_again_in_the_release(int(number)))
        case [number, folder]:
            make_stores(int(number), Path(folder))
        case _:
            sys.exit(__doc__)
