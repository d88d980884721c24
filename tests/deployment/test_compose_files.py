"""The compose files as docker compose reads them, and the `.env` that goes with them. No engine is used."""

import json
import re
import shutil
import subprocess
import sys
from importlib.metadata import requires

import pytest
from packaging.requirements import Requirement

from nasq.settings import load_settings
from tests.harness import ROOT, installed

pytestmark = pytest.mark.system


def make_env(*arguments):
    return subprocess.run([sys.executable, ROOT / "scripts" / "make_env.py", *arguments], capture_output=True)


def config(*words):
    command = [installed("docker-compose"), *words, "--profile", "*", "config", "--format=json"]
    return json.loads(subprocess.check_output(command))["services"]


def services(file, env_file):
    return config("--project-directory", env_file.parent, "--file", ROOT / file)


def joined_services(folder):
    """The services as `make join` has them, in a clone."""
    for name in ("Makefile", "docker-compose.yml", "workers"):
        (shutil.copytree if name == "workers" else shutil.copy)(ROOT / name, folder / name)
    command = subprocess.check_output(["make", "--dry-run", "--no-print-directory", "join"], text=True)
    found = config(*command.partition(" up ")[0].split()[2:])
    return {name: service for name, service in found.items() if name.endswith("worker")}


def test_every_service_is_pinned_watched_unprivileged_and_on_loopback(tmp_path):
    make_env()
    found = services("docker-compose.yml", tmp_path / ".env")
    assert {name for name, service in found.items() if "profiles" not in service} == {
        *("redis", "s3", "coordinator", "flower", "dashboard", "worker")
    }
    dockerfile = (ROOT / "workers" / "Dockerfile").read_text()
    for service in found.values():
        assert (service["init"], service["restart"], service["user"]) == (
            True,
            "unless-stopped",
            "65534:65534",
        )
        assert service["healthcheck"]["test"]
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}
        if "build" in service:
            assert f" AS {service['build']['target']}\n" in dockerfile
        else:
            assert "." in service["image"].partition(":")[2]


def test_one_env_file_serves_the_fleet_its_clients_and_other_machines(tmp_path):
    env = tmp_path / ".env"
    env.write_text("MY_TOKEN=kept")
    make_env()
    first = env.read_text()
    assert make_env("10.0.0.5").returncode == 0
    assert env.read_text() == first.replace("127.0.0.1", "10.0.0.5")
    assert first.startswith("MY_TOKEN=kept\n")
    assert env.stat().st_mode & 0o077 == 0
    settings, fleet = load_settings(), services("docker-compose.yml", env)
    assert settings.redis_url == f"rediss://:{fleet['redis']['environment']['REDISCLI_AUTH']}@10.0.0.5:6380/0"
    assert settings.s3_access().secret_key == fleet["s3"]["environment"]["AWS_SECRET_ACCESS_KEY"]
    assert [fleet[name]["ports"][0]["host_ip"] for name in ("redis", "s3", "flower")] == [
        *["10.0.0.5"] * 2,
        "127.0.0.1",
    ]
    shutil.rmtree(tmp_path / ".tls")
    for joined in joined_services(tmp_path).values():
        assert joined["environment"]["NASQ_CA_CERTIFICATE"] == settings.ca_certificate
        assert joined["environment"]["NASQ_REDIS_URL"] == settings.redis_url
        assert joined["environment"]["NASQ_S3_ENDPOINT"] == "https://10.0.0.5:8333"


@pytest.mark.parametrize("name", ["docker-compose.override.yml", "compose.override.yaml"])
def test_make_join_uses_the_override_file(tmp_path, name):
    make_env()
    worker = {"volumes": ["./datasets:/data:ro"], "environment": {"HF_HOME": "/data/hub"}}
    (tmp_path / name).write_text(json.dumps({"services": {"gpu-worker": worker, "redis": {"cpus": 1}}}))
    joined = joined_services(tmp_path)["gpu-worker"]
    mounts = {each["target"]: each["source"] for each in joined["volumes"]}
    assert mounts.get("/data") == str(tmp_path / "datasets")
    assert joined["environment"]["HF_HOME"] == "/data/hub"
    assert (joined["network_mode"], joined["build"]["context"]) == ("host", str(tmp_path))
    assert "depends_on" not in joined


def test_no_command_line_has_a_secret_since_every_user_of_the_host_can_read_it(tmp_path):
    make_env()
    secrets = re.findall(r"[0-9a-f]{20,}", (tmp_path / ".env").read_text())
    for service in services("docker-compose.yml", tmp_path / ".env").values():
        line = str([service.get("entrypoint"), service.get("command")])
        assert not [secret for secret in [*secrets, "PRIVATE KEY"] if secret in line]


@pytest.mark.parametrize("address", ["0.0.0.0", "box", "10.0.0.5:6380"])
def test_an_address_that_others_could_not_use_is_refused(tmp_path, address):
    assert b"is not the IPv4 address" in make_env(address).stderr
    assert not (tmp_path / ".env").exists()


def test_seaweedfs_keeps_its_index_in_the_volume_that_outlasts_make_down(tmp_path):
    make_env()
    s3 = services("docker-compose.yml", tmp_path / ".env")["s3"]
    [volume] = s3["volumes"]
    assert s3["environment"]["WEED_LEVELDB2_DIR"].startswith(volume["target"] + "/")


def test_whichever_service_upgrades_the_ledger_backs_it_up_to_a_volume(tmp_path, monkeypatch):
    make_env()
    dockerfile = (ROOT / "workers" / "Dockerfile").read_text()
    monkeypatch.setenv("NASQ_HOME", re.search(r"NASQ_HOME=(\S+)", dockerfile)[1])
    folder = str(load_settings().backup_folder)
    assert re.search(rf"RUN install -d -m 1777 .*{folder}\n", dockerfile)
    found = [*services("docker-compose.yml", tmp_path / ".env").values(), *joined_services(tmp_path).values()]
    built = [service for service in found if "build" in service]
    assert {(each["volumes"][0]["source"], each["volumes"][0]["target"]) for each in built} == {
        ("backups", folder)
    }


def test_redis_has_the_fixes_for_running_code_through_lua(tmp_path):
    make_env()
    tag = services("docker-compose.yml", tmp_path / ".env")["redis"]["image"].partition(":")[2]
    assert tuple(map(int, tag.split("."))) >= (8, 2, 6)  # CVE-2025-49844 and CVE-2026-23631


def steps_of_images():
    steps = {}
    for stage in re.split(r"^FROM ", (ROOT / "workers" / "Dockerfile").read_text(), flags=re.MULTILINE)[1:]:
        base, _, name = stage.partition("\n")[0].partition(" AS ")
        steps[name] = steps.get(base, "") + stage
    return steps


def test_every_workers_image_installs_git_and_a_compiler():
    for image in ("cpu", "gpu", "horovod", "horovod-gpu", "pytorch"):
        packages = " ".join(re.findall(r"apt-get install ([^&\n]*)", steps_of_images()[image]))
        assert {"git", "g++"} <= set(packages.split())


def test_no_image_installs_cuda_after_nasqs_own_code():
    steps = steps_of_images()
    for image in ("gpu", "horovod-gpu"):
        assert steps[image].rindex("and-cuda") < steps[image].index("COPY nasq")
    assert steps["pytorch"].rindex("pytorch.sh") < steps["pytorch"].index("COPY nasq")


def test_each_image_installs_its_own_framework():
    installs = {name: re.findall(r"^RUN .*", text, re.MULTILINE) for name, text in steps_of_images().items()}
    with_tensorflow = {name for name, lines in installs.items() if "tensorflow" in str(lines)}
    assert {"cpu", "gpu", "horovod", "horovod-gpu"} <= with_tensorflow
    assert "pytorch" not in with_tensorflow
    assert "sh /src/pytorch.sh /usr/local" in str(installs["pytorch"])


def test_every_worker_can_join_and_only_those_named_for_gpus_get_them(tmp_path):
    make_env()
    workers = joined_services(tmp_path)
    assert {"pytorch-worker", "pytorch-gpu-worker"} <= set(workers)
    for name, service in workers.items():
        assert (service["network_mode"], "depends_on" in service) == ("host", False)
        assert ("nvidia" in str(service.get("deploy"))) == ("gpu" in name)
        assert f"| `{name}` |" in (ROOT / "docs" / "fleet.md").read_text()


def test_the_env_file_chooses_the_build_of_pytorch(tmp_path):
    (tmp_path / ".env").write_text("TORCH_INDEX=https://index.example/cu126\n")
    make_env()
    found = services("docker-compose.yml", tmp_path / ".env")
    for name in ("pytorch-worker", "pytorch-gpu-worker"):
        build = found[name]["build"]
        assert (build["target"], build["args"]["TORCH_INDEX"]) == ("pytorch", "https://index.example/cu126")
    assert "ARG TORCH_INDEX\n" in steps_of_images()["pytorch"]


def test_every_cuda_library_that_tensorflow_asks_for_is_pinned_within_its_range():
    lines = (ROOT / "workers" / "tools" / "cuda-constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    wanted = [each for each in map(Requirement, requires("tensorflow")) if each.name.startswith("nvidia-")]
    assert {each.name: pins.get(each.name, "0") in each.specifier for each in wanted} == dict.fromkeys(
        pins, True
    )
