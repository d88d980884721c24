"""The images that the tests build and push, and the runtimes that run them.

TEST_REGISTRY names a registry on this machine, such as localhost:5000. TEST_PYTHON_IMAGE and TEST_BASE_IMAGE
name Debian images with and without Python.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.harness import job_spec

REGISTRY = os.environ.get("TEST_REGISTRY")
CODE = Path(__file__).parent / "code"
WITH_PYTHON = f"""
FROM {os.environ.get("TEST_PYTHON_IMAGE", "python:3.11-slim")}
RUN mkdir -p /opt/lib /opt/modules && cp /usr/lib/*/libz.so.1 /opt/lib/libonlyhere.so \\
 && echo 'VERSION = 7' >/opt/modules/of_image.py \\
 && cd $(python -c 'import site; print(site.getsitepackages()[0])') && for name in kept old; do \\
    mkdir $name-1.dist-info && echo 'VERSION = "of the image"' >$name.py \\
    && printf 'Metadata-Version: 2.1\\nName: %s\\nVersion: 1\\n' $name >$name-1.dist-info/METADATA; done
ENV PATH=/opt/tool/bin:$PATH LD_LIBRARY_PATH=/opt/lib PYTHONPATH=/opt/modules NVIDIA_VISIBLE_DEVICES=all
ENTRYPOINT ["false"]
"""
WITHOUT_PYTHON = f"FROM {os.environ.get('TEST_BASE_IMAGE', 'debian:bookworm-slim')}\nENV SCORE=5"
_ONE_PROGRAM = 'FROM scratch\nCOPY score /opt/score\nWORKDIR /opt\nENTRYPOINT ["./score", "first"]'
_SOURCE = r"""
#include <stdio.h>
int main(int count, char **words) {
    for (int i = 1; i < count; i++) printf("[%s]", words[i]);
    printf("\nscore=%d\n", SCORE);
}
"""


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def builder():
    return "docker" if shutil.which("docker") else "podman"


def build(name, dockerfile, *, engine=None, score=None):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Dockerfile").write_text(dockerfile)
        if score is not None:
            Path(folder, "score.c").write_text(_SOURCE)
            run("cc", "-static", f"-DSCORE={score}", "-o", f"{folder}/score", f"{folder}/score.c")
        run(engine or builder(), "build", "--quiet", "--tag", name, folder)
    return name


def push(name, dockerfile, **options):
    if not REGISTRY:
        pytest.skip("set TEST_REGISTRY to a registry on this machine")
    image = build(f"{REGISTRY}/nasq-test/{name}", dockerfile, **options)
    run(builder(), "push", image)
    return image


def build_one_program(name, score, engine):
    """An image with no shell and no library, whose one program prints its arguments and a score."""
    return build(name, _ONE_PROGRAM, engine=engine, score=score)


def push_one_program(name, score):
    """The same, in the registry alone."""
    image = push(name, _ONE_PROGRAM, score=score)
    run(builder(), "rmi", image)
    return image


def spec_in(image, count=1, *, args=None, top=None, **job):
    return job_spec(count, job={"image": image, **job}, args=args, code=CODE, **(top or {}))
