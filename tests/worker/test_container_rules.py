"""The rules for containers that need no runtime. `tests/containers` runs real ones."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from nasq import InputError
from nasq.guard.container import ENV_FILE, exit_status
from nasq.policies.packages import ImagePin, agreement, image_digest, image_pin, with_image, with_pins
from nasq.worker.containers.choice import Containers, Mount, find_containers
from nasq.worker.containers.client import progress
from nasq.worker.containers.container import Container
from nasq.worker.containers.image import ContainerError, Image, ImageConfig, full_name
from nasq.worker.containers.registry import current_digest
from nasq.worker.containers.variables import for_apptainer, for_engine, gpu_variables, portable

RUNTIMES = ["docker", "podman", "apptainer"]


def kept(runtime, env, command=("train",), mounts=(), is_rootless=False, **options):
    image = Image("IMAGE", ImagePin(), ImageConfig(["./entry", "-v"], "/app", {}), "folder")
    container = Container(
        containers=Containers(runtime, runtime), image=image, records="records", is_rootless=is_rootless
    )
    return container.keep(command, env, Path("/code"), Path("scratch").absolute(), mounts, **options)


@pytest.mark.parametrize(
    ("runtime", "options"),
    [
        ("docker", ['--gpus="device=GPU-a,MIG-b"']),
        ("podman", ["--device=nvidia.com/gpu=GPU-a", "--device=nvidia.com/gpu=MIG-b"]),
        ("apptainer", ["--nv"]),
    ],
)
def test_a_container_gets_only_its_own_gpus(runtime, options):
    def gpu_options(visible):
        words = kept(runtime, {"CUDA_VISIBLE_DEVICES": visible}).command
        return [word for word in words if word.startswith(("--gpus", "--device", "--nv"))]

    assert gpu_options("GPU-a,MIG-b") == options
    assert gpu_options("") == []


@pytest.mark.parametrize(
    ("runtime", "devices", "visible", "for_nvidia"),
    [
        ("docker", [], "", "void"),
        ("docker", ["GPU-b", "GPU-a"], "GPU-b,GPU-a", "GPU-b,GPU-a"),
        ("docker", ["10", "3"], "1,0", "10,3"),
        ("podman", ["3"], "0", "void"),
        ("apptainer", ["3"], "3", "3"),
    ],
)
def test_gpus_are_named_as_the_container_sees_them(runtime, devices, visible, for_nvidia):
    expected = {"CUDA_VISIBLE_DEVICES": visible, "NASQ_GPUS": visible, "NVIDIA_VISIBLE_DEVICES": for_nvidia}
    assert gpu_variables(runtime, devices) == expected


def test_a_job_cannot_ask_nvidias_runtime_for_more_gpus():
    assert "NVIDIA_VISIBLE_DEVICES=void\n" in kept("docker", {"NVIDIA_VISIBLE_DEVICES": "all"}).env[ENV_FILE]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_no_value_stands_in_a_command_or_steers_the_client(runtime):
    env = {
        "TOKEN": "hunter2",
        "SSH_KEY": "hunter2\nhunter2",
        "DOCKER_HOST": "hunter2",
        "LD_PRELOAD": "hunter2",
    }
    started = kept(runtime, env)
    assert "hunter2" not in " ".join(started.command) + repr(started)
    assert started.env.get("DOCKER_HOST") != "hunter2" != started.env.get("LD_PRELOAD")


def test_an_engine_takes_by_name_only_what_a_file_cannot_hold():
    odd = {"LINES": "a\nb", "RETURN": "a\r", "LONG": "x" * 70_000, "#A": "1", "BYTES": "\udcff"}
    assert for_engine({"A": ' "b" $c #é', "EMPTY": "", **odd}) == ('A= "b" $c #é\nEMPTY=\n', odd)
    with pytest.raises(InputError, match="the variable DOCKER_CONFIG must be one short line"):
        for_engine({"DOCKER_CONFIG": "a\nb"})


def test_a_workers_variables_stay_outside_unless_they_suit_any_image():
    suitable = dict.fromkeys(["NCCL_DEBUG", "OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "https_proxy"], "1")
    assert (
        portable(suitable | dict.fromkeys(["PATH", "LD_LIBRARY_PATH", "CUDA_HOME", "HOME"], "1")) == suitable
    )
    worker = {"APPTAINER_BIND": "/home", "SINGULARITYENV_A": "1", "APPTAINER_TMPDIR": "/big"}
    assert for_apptainer({"B": "2"}, worker) == {"APPTAINER_TMPDIR": "/big", "APPTAINERENV_B": "2"}


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_mounts_are_quoted_and_the_entry_point_runs_in_its_own_folder(runtime):
    words = kept(runtime, {}, ["ENTRYPOINT", "--lr=1"], [Mount('/a,"b', "/c", is_read_only=True)]).command
    assert '--mount=type=bind,"source=/a,""b",destination=/c,readonly' in words
    assert words[-4:] == ["IMAGE", "./entry", "-v", "--lr=1"]
    assert {"--workdir=/app", "--pwd=/app"} & set(words)


def test_only_a_gang_has_the_hosts_shared_memory():
    assert "--ipc=host" not in kept("docker", {}).command
    assert "--ipc=host" in kept("docker", {}, in_gang=True).command
    assert "--mount=type=bind,source=/dev,destination=/dev" in kept("apptainer", {}, in_gang=True).command


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_only_mpis_ranks_have_the_hosts_process_ids(runtime):
    def has_own(**options):
        return bool({"--init", "--pid"} & set(kept(runtime, {}, **options).command))

    assert has_own(in_gang=True) and has_own(uses_mpi=True)
    assert not has_own(in_gang=True, uses_mpi=True)


def test_files_belong_to_the_workers_user(monkeypatch):
    monkeypatch.setattr("os.getuid", lambda: 54_321)
    monkeypatch.setattr("os.getgid", lambda: 99)
    assert "--user=54321:99" in kept("docker", {}).command
    assert "nasq:x:54321:99::" in next(Path("scratch").glob("*.passwd")).read_text()
    assert "--user=0:0" in kept("podman", {}, is_rootless=True).command


def test_a_status_above_128_is_a_signal_if_that_signal_kills():
    assert list(map(exit_status, [0, 3, 128, 137, 139, 145, 200, 255])) == [0, 3, 128, -9, -11, 145, 200, 255]


@pytest.mark.parametrize(
    ("reference", "name"),
    [
        ("python", "docker.io/library/python:latest"),
        ("pytorch/pytorch:2", "docker.io/pytorch/pytorch:2"),
        ("localhost:5000/a", "localhost:5000/a:latest"),
        ("nvcr.io/nvidia/pytorch:25.01@sha256:ab", "nvcr.io/nvidia/pytorch@sha256:ab"),
    ],
)
def test_every_runtime_reads_a_short_name_as_docker_does(reference, name):
    assert full_name(reference) == name


def test_the_first_machine_pins_an_image_beside_the_packages():
    first = ImagePin("r/a@sha256:1", "sha256:2")
    pins = with_image(with_pins({}, "digest", "search", {"six": "1"}), "a", first)
    pins = with_image(with_image(pins, "a", ImagePin("r/a@sha256:3")), "b", ImagePin(id="sha256:4"))
    assert (image_pin(pins, "a"), image_pin(pins, "c")) == (first, None)
    assert [image_digest(pins, each) for each in ("a", "b", None)] == ["r/a@sha256:1", "sha256:4", None]
    assert agreement(pins, "digest", "search").pins == {"six": "1"}


def test_a_pull_tells_its_layers_or_its_step():
    assert progress("a: Already exists\nb: Pulling fs layer\nc: Pulling fs layer\nb: Pull complete") == (
        "2 of 3 layers"
    )
    assert progress(f"Copying blob sha256:{'ab' * 32}\n") == "Copying blob sha256:abababababab"
    assert progress("INFO:    Creating SIF file...\n") == "Creating SIF file"


@pytest.fixture
def docker_on_path(tmp_path, monkeypatch):
    (tmp_path / "docker").touch(mode=0o755)  # it is only looked for
    monkeypatch.setenv("PATH", str(tmp_path))


def test_mounts_reach_another_worker_as_they_were_meant(docker_on_path, tmp_path):
    found = find_containers("docker", [".", ".:/in", f"{tmp_path}:/other/:ro"])
    here = str(tmp_path)
    assert found.mounts == (Mount(here, here), Mount(here, "/in"), Mount(here, "/other", is_read_only=True))
    assert find_containers("docker", [each.removeprefix("--mount=") for each in found.options()[1:]]) == found


@pytest.mark.parametrize(
    ("runtime", "mounts", "message"),
    [
        (None, ["."], "add --containers"),
        ("dokcer", [], "unknown runtime 'dokcer'"),
        ("podman", [], "containers: podman is not on PATH"),
        ("docker", ["missing"], "mount: 'missing' does not exist"),
        ("docker", [".:relative"], "must be an absolute path"),
        ("docker", ["/"], "other than /"),
        ("docker", [".:/a:readonly"], "expected PATH"),
        ("docker", [""], "expected PATH"),
        ("docker", [".:/a", "..:/a"], "/a is given twice"),
        ("docker", "/data", "give a list"),
    ],
)
def test_bad_options_are_refused(docker_on_path, runtime, mounts, message):
    with pytest.raises(InputError, match=message):
        find_containers(runtime, mounts)


class TokenRegistry(BaseHTTPRequestHandler):
    """Answers as Docker Hub does: with a challenge, and then with a token for those who sign in."""

    def do_GET(self):
        given, status, body = self.headers["Authorization"], 401, b"sign in first"
        if self.path == "/token?scope=pull" and given == f"Basic {base64.b64encode(b'me:pw').decode()}":
            status, body = 200, b'{"token": "t"}'
        elif self.path == "/v2/team/a/manifests/v1" and given == "Bearer t":
            status, body = 200, b"manifest"
        self.send_response(status)
        self.send_header(
            "WWW-Authenticate", f'Bearer realm="http://{self.headers["Host"]}/token",scope="pull"'
        )
        self.end_headers()
        self.wfile.write(body)


def test_a_tags_digest_is_asked_for_with_apptainers_login(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("APPTAINER_CONFIGDIR", str(tmp_path))
    monkeypatch.setenv("APPTAINER_NOHTTPS", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), TokenRegistry) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        registry = f"127.0.0.1:{server.server_port}"
        with pytest.raises(ContainerError, match=r"answers 401 for .*: sign in first"):
            current_digest(f"{registry}/team/a:v1")
        logins = {"auths": {f"https://{registry}/v1/": {"auth": base64.b64encode(b"me:pw").decode()}}}
        (tmp_path / "docker-config.json").write_text(json.dumps(logins))
        digest = hashlib.sha256(b"manifest").hexdigest()
        assert current_digest(f"{registry}/team/a:v1") == f"{registry}/team/a@sha256:{digest}"
        server.shutdown()
