"""A machine's copy: how it is checked and repaired, and what a damaged store does to it."""

import os
import shutil
import threading

import psutil
import pytest

from nasq.datasets.fetch_process import fetch_in_process
from nasq.datasets.local_copy import LocalCopy
from nasq.datasets.objects import DamagedError
from nasq.errors import UnreachableError
from tests.datasets.support import MB, noise, photos, tree, write


def overwrite(path):
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.write(b"?")
    path.chmod(0o444)


def replace(path, make):
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    make(path)


DAMAGE = {
    "changed": lambda root: overwrite(root / "a/small"),
    "changed large": lambda root: overwrite(root / "large"),
    "longer": lambda root: ((root / "large").chmod(0o644), os.truncate(root / "large", 3 * MB)),
    "deleted": lambda root: (root / "a/small").unlink(),
    "renamed": lambda root: (root / "a/small").rename(root / "a/other"),
    "added": lambda root: write(root, {"a/cache/x": b"x", "a.b": b"x", "z": b""}),
    "writable": lambda root: (root / "empty").chmod(0o666),
    "folder for file": lambda root: replace(root / "empty", lambda path: write(path, {"x": b"x"})),
    "link for folder": lambda root: replace(
        root / "a", lambda path: path.symlink_to(root.parents[1] / "outside")
    ),
    "all gone": shutil.rmtree,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damage_is_noticed_and_repaired(folder, tmp_path, damage):
    files = {"a/small": b"small", "a-b": b"other", "empty": b"", "large": noise(2 * MB)}
    data, outside = write(tmp_path / "data", files), write(tmp_path / "outside", {"small": b"own"})
    digest, copy = folder.send(data), LocalCopy(tmp_path / "copy")
    folder.fetch(digest, tmp_path / "copy")
    for path in (copy.root, copy.root / "a"):
        path.chmod(0o755)
    damage(copy.root)
    for path in (copy.root, copy.root / "a"):
        if path.exists() and not path.is_symlink():
            path.chmod(0o555)
    assert not copy.is_intact(lambda: None)
    assert tree(folder.fetch(digest, tmp_path / "copy")) == tree(data)
    assert tree(outside) == {"small": b"own"}


def test_a_repair_and_an_interrupted_fetch_get_only_what_is_missing(proxied, proxy, tmp_path):
    data = write(photos(tmp_path / "data", 100), {"large": noise(25 * MB)})
    digest, read = proxied.send(data), []
    last = proxied.objects.page(proxied.objects.manifest(digest).pages[-1]).entries[-1].hashes[-1]
    proxy.fault = lambda method, path: last in path and (503, "SlowDown")
    with pytest.raises(UnreachableError):
        fetch_in_process(proxied.settings, digest, tmp_path / "copy", lambda done: None)
    proxy.fault = lambda method, path: read.append(path) if "/blobs/" in path else None
    copy = proxied.fetch(digest, tmp_path / "copy")
    assert len([path for path in read if last in path]) == 1
    assert len(read) <= 2
    read.clear()
    overwrite(copy / "large")
    overwrite(copy / "class-0/0.jpg")
    assert tree(proxied.fetch(digest, tmp_path / "copy")) == tree(data)
    assert len(read) == 2


@pytest.mark.parametrize("kind", ["blobs", "pages", "manifests"])
@pytest.mark.parametrize("how", ["missing", "corrupt", "cut"])
def test_a_damaged_store_is_named_and_another_submit_repairs_it(store, tmp_path, kind, how):
    data = write(tmp_path / "data", {"small": b"small", "other": b"other", "large": noise(MB)})
    digest, objects = store.send(data), getattr(store.objects, kind)
    for name in objects.names():
        content = objects.read(name)
        if how == "missing":
            objects.remove([name])
        else:
            objects.write(name, {"corrupt": content[::-1], "cut": content[:-1]}[how])
    with pytest.raises(
        DamagedError, match=f"/data/{kind}/.* is (missing|corrupt); submit a job with this data"
    ):
        store.fetch(digest)
    assert store.send(data) == digest
    assert tree(store.fetch(digest)) == tree(data)


def test_a_fetch_stops_when_its_report_raises_and_shows_no_keys(proxied, proxy, tmp_path):
    digest, asked, release = proxied.send(photos(tmp_path / "data", 1)), threading.Event(), threading.Event()
    proxy.fault = lambda method, path: (asked.set(), release.wait(60), (503, "SlowDown"))[-1]
    fetching = []

    def report(done):
        if asked.is_set():
            fetching.extend(
                each for each in psutil.Process().children(True) if "fetch_process" in str(each.cmdline())
            )
            assert proxied.settings.s3_secret_key not in str([fetching[0].cmdline(), fetching[0].environ()])
            raise InterruptedError

    with pytest.raises(InterruptedError):
        fetch_in_process(proxied.settings, digest, tmp_path / "copy", report)
    assert not fetching[0].is_running()
    release.set()
