"""What `nasq init` writes. `tests/frameworks/test_templates.py` builds and trains its networks."""

import re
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
from tests.harness import job_spec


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


@pytest.mark.parametrize(("template", "setting"), [("cell", "FOLDER"), ("tabular", "FILE")])
def test_a_templates_trials_read_the_data_that_was_sent(fleet, tmp_path, template, setting):
    write_template(template, "keras", code := tmp_path / "code")
    mine = tmp_path / "mine"
    if template == "tabular":
        mine.write_text("size,late\n" + "".join(f"{n % 7},{n % 2}\n" for n in range(100)))
        count = "len(data.read_table([]).lines)"
    else:
        for n in range(100):
            (mine / f"class-{n % 2}").mkdir(parents=True, exist_ok=True)
            Image.new("L", (8, 8), n).save(mine / f"class-{n % 2}/{n}.png")
        count = "sum(len(data.load(part)[0]) for part in ('train', 'validation', 'test'))"
    (code / "count.py").write_text(f"import data\ndef run(trial):\n    return {count}")
    job_file, data_file = code / "job.yaml", code / "data.py"
    job_file.write_text(re.sub(r"# (data: \{\w+:) [^}]+", rf"\1 {mine}", job_file.read_text()))
    data = nasq.NasJobSpec.from_file(job_file).data
    spec = job_spec(1, code=code, job={"function": "count:run"}, data=data)
    without_setting = fleet.client.submit(spec)
    data_file.write_text(data_file.read_text().replace(f"{setting} = None", f'{setting} = "{mine}"'))
    job = fleet.client.submit(spec)
    mine.rename(tmp_path / "gone")
    fleet.coordinator()
    fleet.worker("only")
    assert job.wait(60).best.value == 100
    assert f"set {setting} in data.py too" in without_setting.wait(60).reason


@pytest.mark.parametrize("ignored", ["photos/", "*.png"])
def test_images_that_git_ignores_are_said_to_need_data(tmp_path, monkeypatch, ignored):
    write_template("cell", "keras", code := tmp_path / "code")
    (code / ".gitignore").write_text(ignored)
    (code / "photos/cat").mkdir(parents=True)
    for name in ("README", "cat/0.png"):
        (code / "photos" / name).touch()
    unpack(pack(code).data, tmp_path / "worker")
    monkeypatch.chdir(tmp_path / "worker")
    with pytest.raises(ValueError, match="name their folder in the `data`"):
        runpy.run_path("data.py")["read_folder"](Path("photos"), "train")
