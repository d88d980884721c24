"""Write a template's files into a folder."""

import os
import re
from pathlib import Path

from nasq.errors import InputError
from nasq.runtime import export_formats

_HERE = Path(__file__).parent
_TOOLS = {"keras": "tensorflow", "torch": "pytorch"}
_FRAMEWORK_PACKAGES = {"keras": ["tensorflow", "keras>=3.16"], "torch": ["torch>=2.6", "numpy"]}
_EXPORTING = ("mobile", "cell")
"""The templates that take `--export`."""
_MORE_FILES = {"tabular": ("table.py", "predict.py")}


def write_template(template: str, framework: str, folder: Path, export: str | None = None) -> list[str]:
    """Write all of a template's files, or none if any of them exists. Return their names.

    With `export`, the name of a format, the search times and scores each model as a file of that format.
    """
    files = _files(template, framework)
    if export is not None:
        files = _with_export(files, template, framework, export)
    existing = [name for name in files if os.path.lexists(folder / name)]
    if existing:
        raise InputError(
            f"{folder} already has {', '.join(existing)}, so nothing was written; give a new folder"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            with (folder / name).open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return list(files)


def _files(template: str, framework: str) -> dict[str, str]:
    """Return the text of each of a template's files, by name."""
    files = {}
    for job in sorted((_HERE / template).glob("*.yaml"), reverse=True):
        files[job.name] = job.read_text("utf-8").replace("tool: tensorflow", f"tool: {_TOOLS[framework]}")
    for name in ("model.py", "train.py", "data.py", *_MORE_FILES.get(template, ())):
        files[name] = _source(template, framework, name)
    return files


def _source(template: str, framework: str, name: str) -> str:
    """Return the text of the template's own file, or else of the shared one. Either may vary by framework."""
    folders, names = (template, "shared"), (f"{framework}_{name}", name)
    paths = [_HERE / folder / each for folder in folders for each in names]
    return next(path for path in paths if path.exists()).read_text("utf-8")


def _with_export(files: dict[str, str], template: str, framework: str, export: str) -> dict[str, str]:
    """Set the format in train.py, and add the packages and a script that runs the exported file."""
    if template not in _EXPORTING:
        raise InputError(f"--export is for the templates {' and '.join(_EXPORTING)}, and not for {template}")
    try:
        packages = export_formats.packages(export, framework)
    except ValueError as error:
        raise InputError(f"--export: {error}") from None
    changed = dict(files)
    for name, text in files.items():
        if name.endswith(".yaml"):
            comment = "    # requirements: requirements.txt  # for workers that lack these packages\n"
            changed[name] = re.sub(r"(?m)^    function: .*\n", rf"\g<0>{comment}", text)
    changed["train.py"] = _with_constant(files["train.py"], "EXPORT", export)
    predict = _with_constant(_source(template, framework, "predict.py"), "FRAMEWORK", framework)
    changed["predict.py"] = _with_constant(predict, "FILE", export_formats.FORMATS[export].file_name)
    changed["requirements.txt"] = "\n".join([*_FRAMEWORK_PACKAGES[framework], *packages, "pillow"]) + "\n"
    return changed


def _with_constant(source: str, name: str, value: str) -> str:
    return re.sub(rf"(?m)^{name} = \S+", f'{name} = "{value}"', source, count=1)
