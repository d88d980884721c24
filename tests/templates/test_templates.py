"""What `nasq init` writes. `tests/frameworks/test_templates.py` builds and trains its networks."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nasq
from nasq.checks.mistakes import likely_mistakes
from nasq.job_code.bundle import unpack
from nasq.job_code.packing import pack
from nasq.templates.write import write_template


@pytest.mark.parametrize(("framework", "tool"), [("keras", "tensorflow"), ("torch", "pytorch")])
def test_each_job_file_is_valid_and_has_its_papers_space(tmp_path, framework, tool):
    for template in ("cell", "mobile"):
        write_template(template, framework, tmp_path / template)
    specs = [
        nasq.NasJobSpec.from_file(f"{name}.yaml") for name in ("cell/job", "mobile/job-large", "mobile/job")
    ]
    assert [spec.space.count() for spec in specs[:2]] == [5**6, 144**2 * 216**5]
    assert {job.tool for spec in specs for job in spec.stages().values()} == {tool}
    assert not [mistake for spec in specs for mistake in likely_mistakes(spec)]


def test_no_file_is_written_if_one_would_be_overwritten(machine):
    (machine.folder / "mine").mkdir()
    (machine.folder / "mine/train.py").write_text("mine")
    assert "mine already has train.py" in machine.nasq("init", "cell", "mine", status=2).err()
    assert [(path.name, path.read_text()) for path in (machine.folder / "mine").iterdir()] == [
        ("train.py", "mine")
    ]


def test_one_line_switches_to_a_folder_of_images_whose_test_part_stays_apart(tmp_path):
    def add_images(numbers):
        for number in numbers:
            (folder := tmp_path / "photos" / ("cat", "dög")[number % 2]).mkdir(parents=True, exist_ok=True)
            mode, suffix = [("L", "PNG"), ("RGBA", "png"), ("P", "bmp")][number % 3]
            Image.new("L", (40 + number, 30), number).convert(mode).save(folder / f"{number}.{suffix}")
        (folder / "._0.png").write_text("what macOS leaves on a shared disk")
        (folder / "Thumbs.db").touch()

    def numbers(part):
        images, labels, classes = load(part)
        assert (images.shape[1:], images.dtype, classes) == ((32, 32, 3), np.uint8, ["cat", "dög"])
        assert list(images[:, 0, 0, 0] % 2) == list(labels)
        return set(images[:, 0, 0, 0].tolist())

    write_template("cell", "keras", tmp_path)
    (file := tmp_path / "data.py").write_text(file.read_text().replace("FOLDER = None", 'FOLDER = "photos"'))
    load = runpy.run_path(file)["load"]
    add_images(range(100))
    test = numbers("test")
    add_images(range(100, 200))
    parts = list(map(numbers, ("train", "validation", "test")))
    assert sorted(number for part in parts for number in part) == list(range(200))
    assert test < parts[2]
    (tmp_path / "photos/cat/0.PNG").write_text("cut short")
    with pytest.raises(ValueError, match=r"cannot read photos/cat/0\.PNG"):
        list(map(load, ("train", "validation", "test")))


@pytest.mark.parametrize("ignored", ["photos/", "*.png"])
def test_images_that_git_ignores_are_said_not_to_be_sent(tmp_path, monkeypatch, ignored):
    write_template("cell", "keras", code := tmp_path / "code")
    (code / ".gitignore").write_text(ignored)
    (code / "photos/cat").mkdir(parents=True)
    for name in ("README", "cat/0.png"):
        (code / "photos" / name).touch()
    unpack(pack(code).data, tmp_path / "worker")
    monkeypatch.chdir(tmp_path / "worker")
    with pytest.raises(ValueError, match="what git ignores is not sent"):
        runpy.run_path("data.py")["read_folder"](Path("photos"), "train")
