"""What an upload sends, and what it refuses."""

import os
import random
import shutil
import socket
from itertools import count

import pytest

from nasq.datasets import source as limits
from nasq.errors import InputError, NasqError
from nasq.job_code.credentials import why_left_out_of_data, why_secret
from tests.datasets.support import MB, noise, photos, source, tree, write

KEY = b"-----BEGIN OPENSSH PRIVATE KEY-----\nabc\n"


def test_a_folder_comes_back_as_it_was_from_few_objects(store, tmp_path):
    data = photos(tmp_path / "data")
    write(data, {"empty": b"", "größe 1/a b": b"x", "same": b"x", "large": noise(9 * MB), "run.sh": b"#!"})
    (data / "run.sh").chmod(0o700)
    (data / "no files").mkdir()
    copy = store.fetch(store.send(data))
    assert tree(copy) == tree(data)
    assert len(store.contents()) < 20
    modes = {
        name: (copy / name).stat().st_mode & 0o777 for name in ("", "no files", "run.sh", "empty", "large")
    }
    assert modes == {"": 0o555, "no files": 0o555, "run.sh": 0o555, "empty": 0o444, "large": 0o444}


def test_a_single_file_keeps_its_name(folder, tmp_path):
    data = write(tmp_path / "data", {"nasq-ready": b"rows"})
    copy = folder.fetch(folder.send(data / "nasq-ready"))
    assert (copy.name, copy.read_bytes()) == ("nasq-ready", b"rows")
    assert folder.fetch(folder.send(data)).is_dir()


def test_only_what_has_changed_is_sent(store, tmp_path):
    data = photos(tmp_path / "data", 1000)
    store.send(data)
    whole = store.sent
    store.send(data)
    assert store.sent < 1000
    write(data, {"class-3/3.jpg": b"changed"})
    store.send(data)
    assert store.sent < whole / 100
    write(data, {f"class-{n}/50.png": noise(20_000, n + 1) for n in range(6)})
    (data / "class-1").rename(data / "class-1-renamed")
    (data / "class-4/4.jpg").unlink()
    digest = store.send(data)
    assert store.sent < whole / 50
    assert tree(store.fetch(digest)) == tree(data)


def test_a_change_or_an_append_sends_one_piece_of_a_large_file(folder, tmp_path):
    large = write(tmp_path, {"large": noise(25 * MB)}) / "large"
    folder.send(large)
    with large.open("ab") as file:
        file.write(b"more")
    folder.send(large)
    assert folder.sent < 2 * MB
    with large.open("r+b") as file:
        file.write(b"other")
    assert folder.fetch(folder.send(large)).read_bytes() == large.read_bytes()
    assert folder.sent < 9 * MB


def test_the_digest_depends_on_names_content_and_the_executable_bit_alone(folder, tmp_path):
    data = photos(tmp_path / "data", 20)
    first = folder.send(data)
    shutil.rmtree(folder.artifacts.root)
    folder.send(photos(tmp_path / "more", 30))
    other = photos(tmp_path / "other", 20)
    os.utime(other / "class-0/0.jpg", (0, 0))
    (other / "class-0/0.jpg").chmod(0o600)
    assert folder.send(other) == first
    (other / "class-0/0.jpg").chmod(0o700)
    (data / "class-0/0.jpg").rename(data / "class-0/00.jpg")
    assert len({first, folder.send(other), folder.send(data)}) == 3


def test_an_upload_goes_on_after_ctrl_c(folder, tmp_path):
    data, read = photos(tmp_path / "data", 1000), count()

    def interrupt(size):
        if next(read) == 990:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        folder.send(data, advance=interrupt)
    assert not folder.objects.uses.names() | folder.objects.leases.names()
    assert tree(folder.fetch(folder.send(data))) == tree(data)
    assert folder.sent < 9 * MB


def test_an_upload_outlasts_a_short_outage_and_goes_on_after_a_refusal(proxied, proxy, tmp_path):
    data, writes = photos(tmp_path / "data"), count()
    proxy.fault = lambda method, path: method == "PUT" and "/pages/" in path and (403, "AccessDenied")
    with pytest.raises(NasqError, match="grant s3:PutObject"):
        proxied.send(data)
    proxy.fault = lambda method, path: "/manifests/" in path and next(writes) < 4 and (503, "SlowDown")
    assert tree(proxied.fetch(proxied.send(data))) == tree(data)
    assert proxied.sent < MB


@pytest.mark.parametrize("size", [10, 9 * MB])
@pytest.mark.parametrize("new_size", [0, 10, 9 * MB])
def test_a_file_that_changes_while_it_is_read_is_refused(folder, tmp_path, size, new_size):
    data = write(tmp_path / "data", {"rows": bytes(size)})
    os.utime(data / "rows", (0, 0))
    with pytest.raises(InputError, match="rows changed while it was read"):
        folder.send(data, advance=lambda _: write(data, {"rows": b"1" * new_size}))
    assert not folder.objects.manifests.names()


def test_links_are_followed(folder, tmp_path):
    write(tmp_path, {"elsewhere/a": b"a", "data/b": b"b"})
    (tmp_path / "data/folder").symlink_to("../elsewhere")
    (tmp_path / "data/file").symlink_to("b")
    (tmp_path / "link").symlink_to("data")
    copy = folder.fetch(folder.send(tmp_path / "link"))
    assert tree(copy) == {"b": b"b", "file": b"b", "folder": None, "folder/a": b"a"}
    assert not any(path.is_symlink() for path in copy.rglob("*"))


def bind(path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(os.path.relpath(path))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: shutil.rmtree(path.parent), "data does not exist"),
        (lambda path: path.with_name("rows").unlink(), "data has no files"),
        (
            lambda path: path.with_name("rows").rename(path.with_name(".env")),
            "no files to send; .env is left",
        ),
        (lambda path: path.symlink_to("gone"), "odd is a link to gone, which does not exist"),
        (lambda path: path.symlink_to("odd"), "odd is a link in a loop"),
        (lambda path: path.symlink_to("."), "odd leads back to .*data, so its links form a loop"),
        (lambda path: path.symlink_to(".."), "odd/data leads back to"),
        (lambda path: path.with_name("a\nb").touch(), r"a\\nb' has a line break"),
        (lambda path: path.with_name(os.fsdecode(b"\xff")).touch(), "is not UTF-8"),
        (os.mkfifo, "odd is a socket, a FIFO or a device"),
        (bind, "odd is a socket, a FIFO or a device"),
    ],
)
def test_what_cannot_be_sent_is_named(tmp_path, spoil, message):
    data = write(tmp_path / "data", {"rows": b"1"})
    spoil(data / "odd")
    with pytest.raises(InputError, match=message):
        source(data).measure()


def test_too_much_data_is_refused_before_any_is_read(tmp_path):
    data = write(tmp_path / "data", {f"{n}": b"" for n in range(11)})
    for path in data.iterdir():
        os.truncate(path, limits.MAX_BYTES // 10)
    with pytest.raises(InputError, match=r"more than nasq sends, .* give \{from: worker\}"):
        source(data).measure()


def test_credentials_and_version_control_are_left_out(folder, tmp_path):
    secret = {
        ".env": b"A=1",
        ".git/config": b"1",
        "a/.ssh/id": b"1",
        "a/key": KEY,
        "big": KEY + bytes(2 * MB),
    }
    data = write(tmp_path / "data", {"a/rows": b"1", ".hidden": b"2", **secret})
    (data / "notes").symlink_to(".env")
    assert tree(folder.fetch(folder.send(data))) == {"a": None, "a/rows": b"1", ".hidden": b"2"}
    assert len(folder.objects.blobs.names()) == 1


def test_the_quick_check_for_credentials_misses_nothing_that_the_full_one_finds(tmp_path):
    draw = random.Random(0)
    words = [
        ".",
        "_",
        "a",
        "env",
        "ENV",
        "netrc",
        "kaggle",
        "secrets",
        "credentials",
        ".json",
        ".prod",
        "pgpass",
    ]
    starts = [b"1", KEY, b'{"nasq_backup":', b"REDIS0011\xfa", b"*2\r\n$6\r\nSELECT\r\n"]
    for _ in range(1000):
        path = tmp_path / ("".join(draw.choices(words, k=draw.randint(1, 3))).rstrip(".") or "a")
        content = draw.choices(starts, [10, 1, 1, 1, 1])[0]
        path.write_bytes(content)
        assert (
            why_left_out_of_data(str(path), b"") or why_left_out_of_data(str(path), content)
        ) == why_secret(path)
