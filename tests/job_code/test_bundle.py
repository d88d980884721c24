"""What travels with a job."""

import io
import os
import subprocess
import zipfile

import pytest

from nasq import InputError
from nasq.job_code.bundle import unpack
from nasq.job_code.packing import MAX_BYTES, pack


def make(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def names(folder, **options):
    return zipfile.ZipFile(io.BytesIO(pack(folder, **options).data)).namelist()


@pytest.mark.parametrize("repository", ["none", "here", "above", "above, ignoring the folder"])
def test_ignored_files_environments_and_secrets_stay_behind(tmp_path, repository):
    files = {".gitignore": "*.h5\ndata/\n!keep.h5\n", "model.py": "", "größe 1/a.py": "", "keep.h5": ""}
    left = ["big.h5", "größe 1/b.h5", "data/x", ".env", "größe 1/.env.local", "env/pyvenv.cfg", "home/x"]
    code = make(tmp_path / "outer" / "code", files | dict.fromkeys(left, ""))
    if repository != "none":
        subprocess.run(["git", "init", "-q", code if repository == "here" else code.parent], check=True)
    if "ignoring" in repository:
        make(code.parent, {".gitignore": "code/\n"})
    assert names(code, without=[code / "home"]) == sorted(files)


def test_the_same_files_give_the_same_digest_and_come_back_as_they_were(tmp_path):
    first, second = (
        make(tmp_path / name, {"run.sh": "echo", "a/b.txt": "b"}) for name in ("first", "second")
    )
    os.utime(second / "run.sh", (0, 0))
    assert pack(first).digest == pack(second).digest
    (first / "run.sh").chmod(0o700)
    (first / "linked").symlink_to(second / "a")
    (first / "loop").symlink_to(first)
    assert pack(first).digest != pack(second).digest
    unpack(pack(first).data, tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a", "linked", "run.sh"]
    assert os.access(tmp_path / "out" / "run.sh", os.X_OK)
    assert (tmp_path / "out" / "linked" / "b.txt").read_text() == "b"


def test_a_bundle_that_is_too_large_names_its_largest_files(tmp_path):
    code = make(tmp_path / "code", {"model.py": "x", "weights.bin": ""})
    os.truncate(code / "weights.bin", MAX_BYTES)
    with pytest.raises(InputError, match=r"The largest files are weights\.bin \(100\.0 MB\), model\.py"):
        pack(code)


def test_unpacking_stays_inside_its_folder(tmp_path):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("../outside", "x")
    unpack(buffer.getvalue(), tmp_path / "in")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
