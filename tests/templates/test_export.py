"""What `nasq init --export` writes. `tests/frameworks/test_export.py` runs it."""

import pytest

import nasq
from nasq.templates.write import write_template


@pytest.mark.parametrize(
    ("template", "framework", "format", "file", "packages"),
    [
        ("mobile", "keras", "litert-int8", "model-int8.tflite", {"tensorflow", "ai-edge-litert"}),
        ("cell", "keras", "onnx", "model.onnx", {"tf2onnx", "onnxruntime"}),
        ("mobile", "torch", "onnx", "model.onnx", {"onnxscript", "onnxruntime"}),
    ],
)
def test_the_folder_has_the_format_and_its_packages(tmp_path, template, framework, format, file, packages):
    write_template(template, framework, tmp_path, format)
    assert f'\nEXPORT = "{format}"' in (tmp_path / "train.py").read_text()
    assert f'\nFILE = "{file}"\nFRAMEWORK = "{framework}"' in (tmp_path / "predict.py").read_text()
    assert packages <= set((tmp_path / "requirements.txt").read_text().split())
    job = tmp_path / "job.yaml"
    job.write_text(job.read_text().replace("# requirements:", "requirements:"))
    stages = nasq.NasJobSpec.from_file(job).stages().values()
    assert [str(stage.requirements) for stage in stages] == ["requirements.txt"] * 3


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["mobile", "--framework=torch"], "PyTorch has no exporter for litert; export to onnx, or use Keras"),
        (["tabular"], "--export is for the templates mobile and cell, and not for tabular"),
    ],
)
def test_an_export_that_cannot_be_had_is_refused_and_nothing_is_written(machine, words, error):
    assert error in machine.nasq("init", *words, "mine", "--export=litert", status=2).err()
    assert not (machine.folder / "mine").exists()
