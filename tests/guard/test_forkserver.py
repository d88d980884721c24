"""Function trials are forked from a fork server, and behave as after a cold start."""

import gzip
import json
import os
import signal
import textwrap
from contextlib import closing

import psutil
import pytest

import nasq
from nasq.guard.fork_safety import hazard_among
from nasq.worker.attempt.launch.env_vars import inheritance
from tests.harness import Fleet, command, job_spec, running, until

pytestmark = pytest.mark.system

SEEN = """
import json, os, sys

def run(trial):
    import lib
    seen = {"pid": os.getpid(), "imported_by": lib.PID, **lib.look(trial)}
    (trial.output_dir / "seen.json").write_text(json.dumps(seen))
    return 1
"""
LIB = "import os\nPID = os.getpid()\ndef look(trial): return {}\n"


def spec_of(folder, count=2, *, lib="", model=SEEN, **job):
    folder.mkdir()
    (folder / "lib.py").write_text(LIB + textwrap.dedent(lib))
    (folder / "model.py").write_text(textwrap.dedent(model))
    return job_spec(count, 1, code=folder, job={"function": "model:run", "preload": ["lib"], **job})


def seen(job, folder):
    assert [trial.reason for trial in job.trials()] == [None] * len(job.trials())
    return [
        json.loads((job.download(folder / "out", trial.id) / "seen.json").read_text())
        for trial in job.trials()
    ]


def fork_servers(fleet):
    return fleet.processes(name="nasq-template")


@pytest.fixture(scope="module")
def _one_slot(tmp_path_factory):
    with closing(Fleet(tmp_path_factory.mktemp("fleet"))) as fleet:
        fleet.coordinator("--no-reconciler")
        fleet.worker("only", tools="custom,tensorflow")
        yield fleet


@pytest.fixture
def slot(_one_slot):
    yield _one_slot
    assert not _one_slot.trial_processes()


def test_trials_share_one_import_and_nothing_else(slot, tmp_path):
    lib = """
        import random, signal, numpy as np
        np.random.random(), random.random()
        STATE, DATA = [], open(__file__, "rb", buffering=0)

        def look(trial):
            STATE.append(1)
            leaked, os.environ["LEAK"] = os.environ.get("LEAK"), "1"
            open("litter", "x").close()
            return {
                "numbers": [np.random.random(), random.random()], "trial": os.environ["NASQ_TRIAL_ID"],
                "same": [len(STATE), leaked, DATA.read(6).decode(), signal.getsignal(signal.SIGTERM),
                         os.readlink(f"/proc/self/fd/{signal.set_wakeup_fd(-1)}")[:4],
                         len(os.listdir("/proc/self/fd")), open(0).read()],
            }
    """
    trials = seen(slot.run(spec_of(tmp_path / "code", 3, lib=lib)), tmp_path)
    assert len({each["imported_by"] for each in trials}) == 1
    assert len({each["pid"] for each in trials} - {trials[0]["imported_by"]}) == 3
    assert len({number for each in trials for number in each["numbers"]}) == 6
    assert [each["trial"] for each in trials] == ["1", "2", "3"]
    # The files: the three streams, DATA, the listing, and the trial's own pipe for signals.
    assert [each["same"] for each in trials] == [[1, None, "import", signal.SIG_DFL, "pipe", 7, ""]] * 3


def test_jobs_and_stages_with_other_code_or_settings_have_other_fork_servers(slot, tmp_path):
    lib = "MODE = os.environ['MODE']\ndef look(trial): return {'as imported': [MODE, %r]}"
    one = spec_of(tmp_path / "one", lib=lib % "one", env={"MODE": "search"})
    train = one.search.job.model_copy(update={"env": {"MODE": "train"}})
    one.train = nasq.TrainTrialSpec(job=train, frequency=1, max_parallel_trial_count=1)
    two = spec_of(tmp_path / "two", lib=lib % "two", env={"MODE": "search"})
    for name, job in {"one": slot.client.submit(one), "two": slot.client.submit(two)}.items():
        job.wait(60)
        assert [each["as imported"] for each in seen(job, tmp_path)] == [
            [t.stage, name] for t in job.trials()
        ]


@pytest.mark.parametrize(
    ("lib", "cause"),
    [
        (
            "import threading, time; threading.Thread(target=time.sleep, args=[600], daemon=True).start()",
            "importing lib leaves threads running",
        ),
        ("import subprocess; subprocess.Popen(['sleep', '600'])", "importing lib leaves a process running"),
        ("import socket; PAIR = socket.socketpair()", "importing lib leaves a connection open"),
        ("import multiprocessing; LOCK = multiprocessing.Lock()", "importing lib leaves shared memory"),
        ("os.chdir('/')", "importing lib changes the working folder"),
        ("import nasq; nasq.current_trial()", "preloading lib raised RuntimeError: this process is not"),
        ("'NASQ_PARAMS' in os.environ or os.abort()", "the fork server ended: status -6"),
    ],
)
def test_an_unsafe_fork_server_falls_back_to_cold_starts_and_says_why(slot, tmp_path, lib, cause):
    job = slot.run(spec_of(tmp_path / "code", lib=lib))
    assert [each["imported_by"] == each["pid"] for each in seen(job, tmp_path)] == [True, True]
    for trial in job.trials():
        assert trial.attempts == 1
        assert job.logs(trial.id).startswith(f"nasq: cold start, since {cause}")
    assert not slot.processes(name="sleep")


def test_an_open_gpu_is_a_hazard():
    assert hazard_among(["pipe:[1]", "/dev/nvidiactl"]) == "opens a GPU (/dev/nvidiactl)"
    assert hazard_among(["/dev/urandom", "/data/nvidia.npy"]) is None


def test_keras_trials_are_forked_unless_an_operation_has_run(slot, tmp_path):
    model = """
        import json, os, sys
        PRELOADED = "keras" in sys.modules
        import keras, numpy as np

        def run(trial):
            model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
            weights = model.get_weights()[0].tolist()
            model.compile("sgd", "mse")
            model.fit(np.ones((4, 2)), np.ones(4), verbose=0)
            (trial.output_dir / "seen.json").write_text(json.dumps([PRELOADED, weights]))
            return 1
    """
    one, two = seen(
        slot.run(spec_of(tmp_path / "forked", model=model, tool="tensorflow", preload=[])), tmp_path
    )
    assert (one[0], two[0]) == (True, True)
    assert one[1] != two[1]
    lib = "import tensorflow as tf; tf.constant(1.0) + 1"
    job = slot.run(spec_of(tmp_path / "cold", 1, lib=lib, model=model, tool="tensorflow"))
    assert seen(job, tmp_path)[0][0] is False
    assert "nasq: cold start, since importing lib leaves threads running" in job.logs(1)


@pytest.mark.parametrize(
    "setting",
    [
        "os.environ['MODE'] = 'late'",
        "os.environ.setdefault('MODE', 'late')",
        "import dotenv, io; dotenv.load_dotenv(stream=io.StringIO('MODE=late'))",
    ],
)
def test_a_variable_that_is_set_before_an_import_reaches_it(slot, tmp_path, setting):
    lib = "MODE = os.environ.get('MODE')\ndef look(trial): return {'mode': MODE}"
    job = slot.run(spec_of(tmp_path / "code", 1, lib=lib, model=f"import os\n{setting}\n{SEEN}"))
    assert seen(job, tmp_path)[0]["mode"] == "late"
    assert job.logs(1).startswith("nasq: cold start, since model.py sets MODE before it imports lib")


def test_a_variable_reaches_what_a_preloaded_library_imports(slot, tmp_path):
    model = "import os\nos.environ['MODE'] = '1'\nimport numpy\ndef run(trial): return 1"
    job = slot.run(spec_of(tmp_path / "code", 1, lib="import numpy", model=model))
    assert job.logs(1).startswith("nasq: cold start, since model.py sets MODE before it imports numpy")


def test_neither_a_trials_child_nor_a_trial_that_has_reported_starts_again(slot, tmp_path):
    model = """
        import multiprocessing, os

        def load():
            import lib

        def run(trial):
            print("training")
            os.environ["MODE"] = "late"
            with multiprocessing.get_context("fork").Pool(1) as pool:
                pool.apply(load)
            trial.report(score=1)
            load()
    """
    job = slot.run(spec_of(tmp_path / "code", 1, model=model, timeout=30))
    assert job.state == "succeeded"
    assert job.logs(1).startswith("training\nnasq: lib was preloaded, but model.py sets MODE")


def test_a_variable_that_is_set_after_the_import_costs_nothing(slot, tmp_path):
    job = slot.run(spec_of(tmp_path / "code", 1, model=f"import os, lib\nos.environ['MODE'] = '1'\n{SEEN}"))
    [trial] = seen(job, tmp_path)
    assert trial["imported_by"] != trial["pid"]


@pytest.mark.parametrize("preload", [["lib"], False])
def test_a_trial_ends_as_any_python_program_does(slot, tmp_path, preload):
    lib = """
        import logging, tempfile
        SHARED = tempfile.TemporaryDirectory()
    """
    model = """
        import atexit, ctypes, gzip, logging.handlers, os, threading, lib, nasq
        OUT = nasq.current_trial().output_dir
        PLAIN, PACKED = open(OUT / "plain", "w"), gzip.open(OUT / "packed", "wt")

        def run(trial):
            assert os.path.isdir(lib.SHARED.name)
            PLAIN.write("kept"), PACKED.write("kept")
            lib.held = open(OUT / "held", "w")
            lib.held.write("kept")
            atexit.register((OUT / "handler").write_text, "kept")
            main = threading.main_thread()
            threading.Thread(target=lambda: (main.join(), (OUT / "thread").write_text("kept"))).start()
            file = logging.FileHandler(OUT / "log")
            logging.root.addHandler(logging.handlers.MemoryHandler(9, target=file))
            logging.warning("kept")
            ctypes.CDLL(None).printf(b"from C")
            print("from Python", end=" ")
            return 1
    """
    job = slot.run(
        spec_of(tmp_path / "code", lib=lib, model=model, preload=preload, env={"PYTHONUNBUFFERED": ""})
    )
    for trial in job.trials():
        assert trial.state == "succeeded"
        out = job.download(tmp_path / f"out-{trial.id}", trial.id)
        assert gzip.decompress((out / "packed").read_bytes()) == b"kept"
        for name in ("plain", "held", "handler", "thread", "log"):
            assert (out / name).read_text().strip() == "kept", name
        assert job.logs(trial.id) in ("from Python from C", "from Cfrom Python ")


def test_a_trial_can_use_processes_of_its_own(slot, tmp_path):
    model = """
        import multiprocessing

        def run(trial):
            with multiprocessing.get_context(["spawn", "fork"][trial.params["x"]]).Pool(1) as pool:
                return pool.apply(abs, [-7])
    """
    assert [trial.value for trial in slot.run(spec_of(tmp_path / "code", model=model)).trials()] == [7, 7]


def test_a_hanging_import_blocks_neither_a_cancel_nor_the_job_and_idle_fork_servers_exit(hasty, tmp_path):
    hasty.coordinator()
    hasty.worker("only")
    lib = "import time; print('importing'); 'NASQ_PARAMS' in os.environ or time.sleep(600)"
    job = hasty.client.submit(spec_of(tmp_path / "code", lib=lib))
    until(lambda: job.trials(state="running") and "importing" in job.logs(1))
    job.cancel()
    job.wait(30)
    assert not fork_servers(hasty)
    assert "cold start" not in job.logs(1)
    job.resume()
    assert job.wait(60).state == "succeeded"
    assert "nasq: cold start, since preloading took over 12 s" in job.logs(2)

    job = hasty.client.submit(job_spec(1, args=hasty.held()))
    running(job, 1)
    assert len(fork_servers(hasty)) == 1
    hasty.open("search", 0)
    until(lambda: not hasty.processes(argument="nasq.guard.forkserver"))


def test_a_fork_server_that_died_while_idle_costs_no_attempt(slot, tmp_path):
    job = slot.run(spec_of(tmp_path / "code", 1))
    fork_server = psutil.Process(seen(job, tmp_path)[0]["imported_by"])
    guard = fork_server.parent()
    os.kill(fork_server.pid, signal.SIGKILL)
    until(lambda: guard.status() == psutil.STATUS_ZOMBIE)
    job.resume(max_trial_count=2)
    job.wait(30)
    assert (job.trial(2).state, job.trial(2).attempts) == ("succeeded", 1)


def test_each_fork_sees_its_own_gpu(fleet, tmp_path):
    fleet.coordinator()
    fleet.worker("only", "--gpus", "0,1")
    look = "def look(trial): return {'gpus': os.environ['CUDA_VISIBLE_DEVICES']}"
    spec = spec_of(tmp_path / "code", 1, lib=look)
    both = spec.search.job.model_copy(update={"gpus": 2})
    spec.search.job.gpus = 1
    spec.train = nasq.TrainTrialSpec(job=both, frequency=1, max_parallel_trial_count=1)
    search, train = seen(fleet.run(spec), tmp_path)
    assert (search["gpus"], train["gpus"]) == ("0", "0,1")
    assert search["imported_by"] == train["imported_by"]


def test_slots_share_the_cores_unless_told_otherwise():
    assert inheritance({}, (), 16, 1) == {}
    assert inheritance({}, (), 16, 5) == {"OMP_NUM_THREADS": "3", "TF_NUM_INTRAOP_THREADS": "3"}
    assert inheritance({"OMP_NUM_THREADS": "8"}, (), 2, 4) == {
        "OMP_NUM_THREADS": "8",
        "TF_NUM_INTRAOP_THREADS": "1",
    }


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"preload": "numpy"}, "give a list of modules"),
        ({"preload": ["numpy", "data.py"]}, "preload.1: 'data.py' is not a module's name"),
        (command("true", preload=["numpy"]), "preload: only a function, .* can be forked"),
    ],
)
def test_a_bad_preload_is_refused(job, message):
    fields = job_spec().model_dump()
    fields["search"]["job"] |= job
    with pytest.raises(nasq.InputError, match=message):
        nasq.NasJobSpec.checked(fields)
