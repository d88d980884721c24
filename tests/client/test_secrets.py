"""A job's secrets reach its own trials, and nothing else."""

import gzip
import json
import zlib
from urllib.parse import quote

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nasq
from nasq.checks.mistakes import likely_mistakes
from nasq.worker.attempt.capture.masking import Masker
from tests.harness import job_spec, running, states, until
from tests.support.packages import needing
from tests.support.web import fetch, start_dashboard

CORE = "Zq81kWv7Tt"
TOKEN = f'hf_{CORE}"/ \u00e9$x'
TELLS = {"function": "telling:run"}


def crc(token):
    return zlib.crc32(token.encode())


def in_redis(fleet):
    """The keys whose values hold the token. Small values are not compressed in a dump."""
    fleet.redis.config_set("rdbcompression", "no")
    return [
        key.decode() for key in fleet.redis.scan_iter() if CORE.encode() in (fleet.redis.dump(key) or b"")
    ]


def test_a_secret_reaches_its_own_trials_and_is_nowhere_else(fleet):
    fleet.coordinator()
    fleet.worker("only", slots=3)
    spec = job_spec(2, job=TELLS, args=fleet.held(), failures=2, secrets=["TOKEN"], train=(2, 1, TELLS))
    job = fleet.client.job(fleet.nasq("submit", fleet.write(spec), env={"TOKEN": TOKEN}).out().strip())
    running(job, 1)
    running(job, 2)
    assert fleet.run(job_spec(1, job=TELLS)).best().value == crc("")
    assert in_redis(fleet) == [f"nasq:job:{job.id}:secrets"]
    commands = [" ".join(each.info["cmdline"] or []) for each in psutil.process_iter(["cmdline"])]
    assert not [command for command in commands if CORE in command]
    fleet.nasq("backup", "while-running.gz")
    (fleet.folder / "backup.txt").write_bytes(
        gzip.decompress((fleet.folder / "while-running.gz").read_bytes())
    )

    fleet.open("search", 0, 1)
    job.wait(60)
    assert [trial.value for trial in job.trials()] == [crc(TOKEN), None, crc(TOKEN)]
    assert "the server refuses ***" in job.trial(2).reason
    assert job.trial(1).attributes == {"note": "uses ***"}
    assert "plain *** \"***\" '***' ***\n***\n" in fleet.nasq("logs", job.id, 1).out()
    assert in_redis(fleet) == []
    for arguments in (["show", "--json"], ["download", "winner"], ["download", "code", "--code"], ["report"]):
        fleet.nasq(arguments[0], job.id, *arguments[1:])
    url = start_dashboard(fleet).url
    for page in (f"jobs/{job.id}", f"jobs/{job.id}/trials/2"):
        status, body = fetch(f"{url.rstrip('/')}/{page}")
        assert (status, CORE in body) == (200, False)
    files = [path for path in fleet.folder.rglob("*") if path.is_file() and "appendonly" not in str(path)]
    assert [path for path in files if CORE.encode() in path.read_bytes()] == []


def test_whatever_starts_more_trials_reads_the_secrets_again(ready, monkeypatch):
    monkeypatch.setenv("TOKEN", "the first value")
    job = ready.run(job_spec(1, size=1, job=TELLS, secrets="TOKEN", train=(1, 1, TELLS)))
    monkeypatch.delenv("TOKEN")
    for change in (job.resume, lambda: job.confirm(2), lambda: job.promote(1)):
        with pytest.raises(nasq.InputError, match="secrets: TOKEN is not set"):
            change()
    with open(".env", "w", encoding="utf-8-sig") as file:  # noqa: PTH123
        file.write('TOKEN="the second value"\r\n')
    job.confirm(2)
    job.wait(60)
    assert [trial.value for trial in job.trials()] == [crc("the first value")] * 2 + [crc("the second value")]
    assert not ready.redis.keys("*:secrets")


def test_a_job_whose_secrets_the_ledger_lacks_stops_and_loses_no_trial(fleet, monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)
    job = fleet.client.submit(job_spec(1, job=TELLS, secrets=["TOKEN"]))
    fleet.nasq("backup", "copy.gz")
    fleet.nasq("restore", "copy.gz", "--overwrite")
    fleet.coordinator()
    fleet.worker("only")
    assert job.wait(60).state == "cancelled"
    assert f"`nasq resume {job.id}` reads them again" in job.reason
    until(lambda: not job.summary().active)
    job.resume()
    assert (job.wait(60).state, states(job), job.best().value) == ("succeeded", ["succeeded"], crc(TOKEN))


def test_a_secret_that_could_not_be_kept_is_refused(ready, monkeypatch, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/login.py").write_text("login('written in the code')")
    for value, more, cause in [
        ("1", {}, "TOKEN has fewer than 8 characters"),
        ("written in the code", {"code": tmp_path / "code"}, "in the code's file login.py"),
        (TOKEN, {"args": {"token": TOKEN}}, "in the job's `search`"),
    ]:
        monkeypatch.setenv("TOKEN", value)
        with pytest.raises(nasq.InputError, match=cause):
            ready.client.submit(job_spec(secrets=["TOKEN"], **more))


@pytest.mark.parametrize("written", [{"TOKEN": CORE}, [f"TOKEN={CORE}"], [{"TOKEN": CORE}], f"sk-{CORE}"])
def test_a_value_in_place_of_a_name_is_refused_and_not_quoted(written):
    with pytest.raises(nasq.InputError, match="give only the names of variables") as error:
        nasq.NasJobSpec.checked(job_spec().model_dump() | {"secrets": written})
    assert CORE not in str(error.value)


@pytest.mark.parametrize("value", ["${MY_TOKEN}", "$MY_TOKEN", "Bearer ${MY_TOKEN}"])
def test_a_variable_in_env_gets_a_warning(value):
    [mistake] = likely_mistakes(job_spec(job={"env": {"T": value}}))
    assert "MY_TOKEN" in mistake
    assert "`secrets`" in mistake


def test_a_worker_says_that_its_dotenv_does_not_reach_trials(fleet):
    (fleet.folder / ".env").write_text(f"HF_TOKEN={CORE}\nNASQ_GRACE_SECONDS=5\nCOMPOSE_PROFILES=gpu\n")
    said = fleet.worker("only").err()
    assert "trials do not get HF_TOKEN from .env" in said
    assert CORE not in said


@given(
    st.lists(st.text("ab", min_size=8, max_size=11), min_size=1, max_size=3),
    st.lists(st.text("abc", max_size=12), max_size=5),
    st.integers(1, 9),
)
def test_a_stream_is_masked_alike_however_it_is_cut(secrets, others, size):
    text = "".join(other + secrets[index % len(secrets)] for index, other in enumerate(others)) + "ab"
    masker, data = Masker(secrets), text.encode()
    pieces = [masker.feed(data[start : start + size]) for start in range(0, len(data), size)]
    masked = b"".join([*pieces, masker.flush()]).decode()
    assert masked == (masker.feed(data) + masker.flush()).decode()
    assert not any(secret in masked for secret in secrets)


def test_a_secret_is_masked_in_a_path_in_bytes_and_where_a_message_was_cut_off():
    token = "abcdEFGH/1234+xyz\u00e9"
    message = f"{quote(token)} {token.encode()} {token[:-2]} (at model.py:3) abcd"
    assert Masker([token]).line(message) == "*** b'***' *** (at model.py:3) abcd"


def test_a_secret_is_masked_in_the_error_of_a_build(hasty, monkeypatch, tmp_path):
    monkeypatch.setenv("TOKEN", CORE)
    hasty.coordinator()
    worker = hasty.worker("only", env={"TOKEN": CORE, "UV_OFFLINE": "1"})
    files = {
        "requirements.txt": "./lib",
        "lib/pyproject.toml": "[build-system]\nrequires=[]\nbuild-backend='backend'\nbackend-path=['.']",
        "lib/backend.py": "import os\nraise SystemExit('refused: ' + os.environ['TOKEN'])",
    }
    assert "refused: ***" in hasty.run(needing(tmp_path / "code", files, secrets=["TOKEN"])).reason
    assert CORE not in worker.err()


def test_each_line_of_a_key_is_masked_and_other_output_is_not_held_back():
    key = f"BEGIN\n{CORE}\nEND\n"
    masker = Masker([key])
    printed = "|".join([key.replace("\n", "\r\n"), json.dumps(key), quote(key), "score=1\n"])
    assert masker.feed(printed.encode()) == b'BEGIN\r\n***\r\nEND\r\n|"***"|***|score=1\n'
