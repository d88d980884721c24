"""Jobs with data, on real fleets."""

import json
import os
import pty
import shutil
import subprocess
import threading
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import pytest

from nasq.errors import InputError
from nasq.worker.assets.data import fetched_data
from tests.datasets.support import MB, Store, noise, photos, tree, write
from tests.harness import NASQ, Fleet, causes, job_spec, until
from tests.trials.reading import checksum


def reading(data, count=1, **args):
    return job_spec(count, count, job={"function": "reading:run", "args": args}, data={"photos": data})


def cancel_and_delete(job):
    job.cancel()
    job.wait(30)
    job.delete()


@pytest.fixture
def in_s3(tmp_path, s3, proxy):
    """A fleet whose commands reach S3 through `proxy`."""
    with closing(Fleet(tmp_path, s3=s3)) as fleet:
        fleet.env["NASQ_S3_ENDPOINT"] = proxy.endpoint
        yield fleet


def test_two_machines_each_fetch_once_what_only_the_client_had(in_s3, proxy, tmp_path):
    data, gate, reads = photos(tmp_path / "data"), tmp_path / "gate", Counter()
    expected, store = checksum(data), Store(in_s3.connection.settings)
    proxy.fault = lambda method, path: reads.update([path] * ("/blobs/" in path))
    job = in_s3.client.submit(reading(data, 6, gate=str(gate)))
    shutil.rmtree(data)
    in_s3.coordinator()
    for name, home in {"one": "first", "two": "first", "three": "second"}.items():
        in_s3.worker(name, slots=2, env={"NASQ_HOME": str(tmp_path / home)})
    until(lambda: len(job.trials(state="running")) == 6)
    gate.touch()
    job.wait(60)
    assert [trial.value for trial in job.trials()] == [expected] * 6
    assert list(reads.values()) == [2] * len(store.objects.blobs.names())
    job.delete()
    assert not store.contents()


def test_a_copy_is_repaired_while_its_worker_runs_and_a_store_by_another_submit(fleet, tmp_path):
    data, gate = photos(tmp_path / "data", 10), tmp_path / "gate"
    store = Store(fleet.connection.settings)
    failing = fleet.client.submit(reading(data))
    store.objects.blobs.write(*store.objects.blobs.names(), bytes(200_000))
    fleet.coordinator()
    fleet.worker("one")
    assert failing.wait(60).state == "failed"
    assert failing.reason.startswith("data.photos: worker one cannot fetch it: ")
    assert "is corrupt; submit" in failing.reason
    job = fleet.client.submit(reading(data, gate=str(gate)))
    until(lambda: job.trials(state="running"))
    [photo] = (tmp_path / "home/data").glob("*/files/class-0/0.jpg")
    photo.chmod(0o644)
    photo.write_bytes(b"spoilt")
    until(lambda: photo.stat().st_mode & 0o777 == 0o444)
    gate.touch()
    assert job.wait(60).best.value == checksum(data)
    assert job.trial(1).warnings == [
        "on worker one, the copy of data.photos was damaged while this trial ran"
    ]


def test_a_trial_that_fails_on_a_damaged_copy_runs_again_at_no_cost(hasty, tmp_path):
    data = write(tmp_path / "data", {"rows": b"7"})
    hasty.coordinator()
    hasty.worker("one")
    job = hasty.run(
        job_spec(1, job={"function": "reading:loses_a_file", "max_attempts": 1}, data={"photos": data})
    )
    assert (job.best().value, causes(hasty, job, 1)) == (7, ["worker_broken", "succeeded"])


def test_a_trial_that_damages_the_copy_every_time_fails(tmp_path):
    spec = job_spec(1, job={"function": "reading:loses_a_file"}, args={"always": True})
    spec.data = {"photos": write(tmp_path / "data", {"rows": b"7"})}
    with closing(Fleet(tmp_path, lease=2)) as fleet:
        fleet.coordinator()
        fleet.worker("one")
        assert "so this trial seems to change it: FileNotFoundError" in fleet.run(spec).reason


def test_a_preloaded_module_finds_the_data_and_an_update_that_swaps_names_is_a_new_version(ready, tmp_path):
    loader = b"import json, os\nDATA = json.loads(os.environ.get('NASQ_DATA', '{}'))\n"
    loader += b"ROWS = open(DATA.get('a', os.devnull)).read()"
    code = write(tmp_path / "code", {"loader.py": loader + b"\ndef run(trial):\n    return len(ROWS)"})
    write(tmp_path, {"short": b"1", "long": b"123"})
    block = {"function": "loader:run", "preload": ["loader"]}
    job = ready.run(job_spec(1, job=block, code=code, data={"a": "short", "b": "long"}))
    with pytest.raises(InputError, match=r"update: data\.a differs"):
        job.resume(update=job_spec(2, job=block, code=code, data={"a": {"from": "worker"}}))
    job.resume(update=job_spec(2, job=block, code=code, data={"a": "long", "b": "short"}), keep_scores=True)
    job.wait(60)
    assert [(trial.value, trial.version) for trial in job.trials()] == [(1, 1), (3, 2)]


@pytest.mark.parametrize("preload", [[], False])
def test_a_trial_cannot_write_to_the_copy_even_as_root(ready, tmp_path, preload):
    block = {"function": "reading:tries_to_write", "preload": preload}
    data = {"photos": write(tmp_path / "data", {"rows": b"7"})}
    assert ready.run(job_spec(1, job=block, data=data)).best().value == 4


def test_a_download_a_rerun_and_an_update_go_by_the_data_that_was_sent(ready, tmp_path):
    data = write(tmp_path / "data", {"rows": b"1"})
    expected, job = checksum(data), ready.run(reading(data))
    digest = job.spec.data["photos"].stored.digest
    assert json.loads((job.download("best") / "nasq.json").read_text())["data_digests"] == {"photos": digest}
    write(data, {"rows": b"2"})
    assert f"score: {expected:.1f} (as recorded)" in ready.nasq("rerun", job.id, 1).out()
    with pytest.raises(InputError, match=r"update: data\.photos differs from the job's"):
        job.resume(update=reading(data, 2))
    job.resume(update=reading(data, 2), keep_scores=True)
    job.wait(60)
    assert [(trial.value, trial.version) for trial in job.trials()] == [(expected, 1), (checksum(data), 2)]


def test_a_job_shows_its_fetch_and_a_cancel_stops_that(in_s3, proxy, tmp_path):
    release = threading.Event()
    proxy.fault = lambda method, path: "/blobs/" in path and release.wait(60) and (503, "SlowDown")
    job = in_s3.client.submit(reading(photos(tmp_path / "data", 100)))
    in_s3.coordinator()
    in_s3.worker("one")
    until(lambda: "photos, 0.0 of 2.0 MB" in (job.reason or ""))
    assert in_s3.processes(argument="fetch_process")
    job.cancel()
    until(lambda: not in_s3.processes(argument="fetch_process"))
    release.set()


def test_a_worker_deletes_the_data_that_the_client_cannot_reach(hasty, tmp_path):
    hasty.coordinator()
    hasty.worker("one")
    job, store = hasty.run(reading(photos(tmp_path / "data", 1))), Store(hasty.connection.settings)
    assert store.contents()
    hasty.nasq("delete", job.id, env={"NASQ_ARTIFACTS": str(tmp_path / "elsewhere")})
    until(lambda: not store.contents())


def test_a_killed_submit_goes_on_where_it_stopped(in_s3, proxy, tmp_path):
    data, killed = write(tmp_path / "data", {"large": noise(9 * MB)}), threading.Event()
    store, file = Store(in_s3.connection.settings), in_s3.write(reading(data))
    proxy.fault = lambda method, path: "/manifests/" in path and killed.wait(60) and (503, "SlowDown")
    submit = in_s3.start("submit", file)
    until(lambda: len(store.objects.blobs.names()) == 2)
    submit.kill()
    submit.wait()
    killed.set()
    proxy.fault = lambda method, path: method == "PUT" and "/blobs/" in path and (403, "AccessDenied")
    said = in_s3.nasq("submit", file).err()
    assert "data.photos: 1 file, 9.4 MB\n" in said
    assert " bytes had to be sent\n" in said
    cancel_and_delete(*in_s3.client.jobs())
    assert not store.contents()


def test_a_spec_from_an_earlier_job_reuses_its_data(fleet, tmp_path, caplog):
    data = write(tmp_path / "data", {"rows": b"1", ".env": b"KEY=1"})
    first = fleet.client.submit(reading(data))
    assert "data.photos: .env is left out, since it may hold secrets" in caplog.text
    shutil.rmtree(data)
    second, spec = fleet.client.submit(first.spec), first.spec
    assert f"data.photos: {data} does not exist, so the job gets what was sent" in caplog.text
    cancel_and_delete(first)
    with fetched_data(fleet.connection.settings, second.spec) as paths:
        assert tree(Path(paths["photos"])) == {"rows": b"1"}
    cancel_and_delete(second)
    with pytest.raises(InputError, match=r"^data\.photos: .* no longer has what was sent"):
        fleet.client.submit(spec)


def test_a_submit_is_refused_with_the_place_and_the_cause(fleet, tmp_path):
    data = write(tmp_path / "data", {"rows": b"1"})
    with pytest.raises(InputError, match=r"^data\.photos: .*gone does not exist"):
        fleet.client.submit(reading("gone"))
    (data / "link").symlink_to(tmp_path)
    for path in (tmp_path, data):
        with pytest.raises(InputError, match=r"^data\.photos: .* holds NASQ_HOME"):
            fleet.client.submit(reading(path))
    fleet.worker("one", env={"NASQ_ARTIFACTS": str(tmp_path / "elsewhere")})
    with pytest.raises(InputError, match=r"^data\.photos: .*elsewhere on .*; set NASQ_ARTIFACTS"):
        fleet.client.submit(reading(data / "rows"))
    assert not fleet.client.jobs()


def test_an_unreadable_file_is_named(fleet, tmp_path):
    data, as_user = write(tmp_path / "data", {"rows": b"1"}), []
    (data / "rows").chmod(0)
    if os.geteuid() == 0:
        as_user = ["setpriv", "--bounding-set", "-dac_override,-dac_read_search"]
    said = fleet.nasq("submit", fleet.write(reading(data)), program=[*as_user, *NASQ], status=2).err()
    assert f"data.photos: cannot read {data}/rows: Permission denied" in said


def test_a_terminal_gets_a_bar(fleet, tmp_path):
    file, shown = fleet.write(reading(photos(tmp_path / "data", 100))), b""
    screen, terminal = pty.openpty()
    with subprocess.Popen([*NASQ, "submit", file], env=fleet.env | {"TERM": "xterm"}, stderr=terminal):
        os.close(terminal)
        with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as output:
            for line in output:
                shown += line
    assert b"2.0/2.0 MB" in shown


@pytest.mark.system
def test_a_full_disk_is_named_on_either_side(fleet, small_disk, tmp_path):
    spec = reading(write(tmp_path / "data", {"large": noise(9 * MB)}))
    cramped = {"NASQ_ARTIFACTS": str(tmp_path / "disk")}
    said = fleet.nasq("submit", fleet.write(spec), program=[*small_disk, *NASQ], env=cramped, status=1).err()
    assert f"data.photos: cannot write to {tmp_path}/disk: No space left on device" in said
    fleet.coordinator()
    fleet.worker("cramped", inside=small_disk, env={"NASQ_HOME": str(tmp_path / "disk")})
    assert "cannot fetch it: it needs 9.4 MB in " in fleet.run(spec).reason
