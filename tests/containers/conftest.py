import os
import shutil
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from nasq.worker.containers.choice import RUNTIMES
from tests.containers.images import WITH_PYTHON, WITHOUT_PYTHON, push, run
from tests.harness import Fleet, is_alive, until

os.environ["APPTAINER_NOHTTPS"] = "1"  # for the registry on this machine


class ContainerFleet(Fleet):
    """A fleet whose workers have one runtime. `images` is shared, so that Apptainer converts each once."""

    def __init__(self, folder, runtime, images, lease):
        super().__init__(folder, lease)
        self.runtime = runtime
        (folder / "home").mkdir(exist_ok=True)
        (folder / "home" / "images").symlink_to(images)

    def worker(self, name, *options, **more):
        return super().worker(name, f"--containers={self.runtime}", f"--mount={self.gates}", *options, **more)

    def containers(self):
        """The live processes of this fleet's containers, and the containers that the engine still has."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_ours = process.environ().get("NASQ_OUTPUT_DIR", "").startswith(str(self.folder))
                if is_ours and is_alive(process.pid):
                    found.append(process)
        if self.runtime != "apptainer":
            found += run(self.runtime, "ps", "--all", "--quiet", "--filter=name=nasq-").split()
        return found


@pytest.fixture(scope="session", params=RUNTIMES)
def runtime(request):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not on PATH")
    return request.param


@pytest.fixture(scope="session")
def image_cache(tmp_path_factory):
    """TEST_IMAGE_CACHE may name a folder in which Apptainer's images stay for the next run."""
    images = Path(os.environ.get("TEST_IMAGE_CACHE") or tmp_path_factory.getbasetemp() / "images")
    images.mkdir(exist_ok=True)
    return images


@pytest.fixture(scope="session")
def new_fleet(runtime, image_cache, tmp_path_factory):
    @contextmanager
    def new_fleet(lease=30):
        folder = tmp_path_factory.mktemp("fleet") / 'a "b", $c'
        folder.mkdir()
        with closing(ContainerFleet(folder, runtime, image_cache, lease)) as fleet:
            fleet.coordinator()
            yield fleet
        until(lambda: not fleet.containers(), 20)

    return new_fleet


@pytest.fixture
def empty(new_fleet):
    """A fleet without workers, whose leases expire soon."""
    with new_fleet(lease=4) as fleet:
        yield fleet


@pytest.fixture(scope="session")
def python_image():
    return push("python", WITH_PYTHON)


@pytest.fixture(scope="session")
def base_image():
    return push("base", WITHOUT_PYTHON)
