"""A slot knows its container's processes, as it knows its descendants."""

import subprocess
import sys
from contextlib import ExitStack, closing

from nasq.guard.container_processes import processes_in
from nasq.guard.own_processes import is_own, open_for_writing
from nasq.worker.containers.choice import find_containers
from nasq.worker.containers.runtime import Runtime
from nasq.worker.gpus.foreign import _is_outside_nasq
from tests.containers.images import spec_in
from tests.harness import command, until


def test_the_processes_and_open_files_in_a_container_are_found(runtime, base_image, image_cache, tmp_path):
    (tmp_path / "images").symlink_to(image_cache)
    scratch = tmp_path / "scratch"
    with closing(Runtime(find_containers(runtime, []), tmp_path)) as images, ExitStack() as in_use:
        container = images.prepare(spec_in(base_image, **command("true")).search.job, None, [], in_use, print)
        kept = container.keep(["sh", "-c", "env -i sleep 600 >model; true"], {}, scratch, scratch)
        with subprocess.Popen(kept.command, env=kept.env) as keeper:
            try:
                until(lambda: open_for_writing().get(scratch / "model") == "w", pause=0.1)
                inside = processes_in(kept.record.name)
                assert len(inside) == 3  # the init, the shell and `sleep`
                assert all(map(is_own, inside)) and not any(map(_is_outside_nasq, inside))
                ask = f"from nasq.guard.own_processes import is_own; assert not any(map(is_own, {inside}))"
                subprocess.run([sys.executable, "-c", ask], check=True)
            finally:
                keeper.terminate()
        assert keeper.returncode == -15
