"""Secrets in a job's code folder stay on the submitter's machine."""

import gzip
import json

import pytest

import nasq
from nasq.checks.code import pack_code
from nasq.settings import load_settings
from tests.harness import free_port, job_spec

JOB = """\
metric: {name: score}
NOTIFY
space: {x: [1]}  # one value
search:
  max_trial_count: 1
  max_parallel_trial_count: 1
  job: {function: "train:run", args: {python: 3.10}}
"""
TRAIN = """\
import shutil

def run(trial):
    shutil.copytree(".", trial.output_dir / "seen")
    return 1
"""


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def packed(folder, **fields):
    code = pack_code(job_spec(code=folder, **fields), load_settings())
    return dict(zip(code.names(), code.read(code.names()), strict=True))


def test_tokens_credentials_and_backups_reach_no_trial_and_no_download(fleet, tmp_path):
    url = f"json://127.0.0.1:{free_port()}"
    files = {
        "job.yaml": JOB.replace("NOTIFY", f"notify: {url}/SECRET-1"),
        "other/large.yaml": JOB.replace("NOTIFY", f"notify:\n  - {url}/SECRET-2"),
        "train.py": TRAIN,
    }
    hidden = [".netrc", "prod.env", ".envrc"]
    code = write(tmp_path / "code", files | dict.fromkeys(hidden, "SECRET-3"))
    fleet.client.submit(job_spec()).cancel()
    fleet.nasq("backup", code / "monday.bin")
    fleet.worker("w")
    job = fleet.run(code / "job.yaml")

    for folder in (job.download("model") / "seen", job.download("ran", code=True)):
        found = {path.name: path.read_bytes() for path in folder.rglob("*.*") if path.suffix != ".pyc"}
        assert sorted(found.keys() - {".nasq-code"}) == ["job.yaml", "large.yaml", "train.py"]
        assert b"SECRET" not in b"".join(found.values())
    not_sent = fleet.nasq("check", code / "job.yaml").out().partition("Not sent: ")[2]
    for name in (*hidden, "monday.bin", "the notify URLs in job.yaml", "other/large.yaml"):
        assert name in not_sent
    assert "score: 1" in fleet.nasq("rerun", job.id, 1).out()
    assert fleet.run(tmp_path / "ran" / "job.yaml").state == "succeeded"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "notify",
    [
        "notify: slack://SECRET/é  # the team's",
        "'notify': ['slack://SECRET/a',\n  \"ntfy://SECRET\"]",
        "notify:\n- slack://SECRET/a\n# - slack://SECRET/old\n- ntfy://SECRET",
        "notify: >-\n  slack://SECRET/a",
        "# notify: slack://SECRET/a",
    ],
)
def test_a_job_file_is_sent_without_its_urls_and_means_the_same(tmp_path, notify, newline, encoding):
    text = JOB.replace("NOTIFY", notify).replace("\n", newline)
    code = write(tmp_path / "code", {"job.yaml": text.encode(encoding)})
    before = nasq.NasJobSpec.from_file(code / "job.yaml")
    sent = packed(code)["job.yaml"]
    assert b"SECRET" not in sent.replace(b"\0", b"")
    after = nasq.NasJobSpec.from_file(write(code, {"job.yaml": sent}) / "job.yaml")
    assert after.model_dump() == before.model_dump() | {"notify": []}


def test_a_report_and_downloaded_code_in_the_code_folder_are_not_sent_again(fleet, tmp_path):
    code = write(
        tmp_path / "code", {"job.yaml": JOB.replace("NOTIFY", ""), "train.py": TRAIN, "a.html": "<p>"}
    )
    job = fleet.client.submit(code / "job.yaml")
    fleet.nasq("report", "job", "--output", code / "monday.html")
    job.download(code / "ran", code=True)
    job.download(code, code=True)
    assert sorted(packed(code)) == sorted(packed(code / "ran")) == ["a.html", "job.yaml", "train.py"]


def test_other_copies_of_a_url_are_masked_or_stay_behind(tmp_path):
    job = {"notify": ["slack://SECRET/a"], "metric": {"name": "score"}, "search": {"job": {}}}
    files = {
        "job.json": json.dumps(job).replace("/", "\\/"),
        "job.yaml.bak": JOB.replace("NOTIFY", "notify: slack://SECRET/b"),
        "broken.yaml": JOB.replace("NOTIFY", "notify: [slack://SECRET/c"),
        ".job.yaml.swp": b"\0\xffnotify: slack://SECRET/a\0",
        "search.py": "spec = dict(notify=['ntfy://SECRET'])",
        "other.py": "import nasq\nnasq.NasJobSpec(notify=[\n  'slack://SECRET/d'])",
        "config.yaml": "notify: true\nurl: https://example.org\n",
    }
    sent = packed(write(tmp_path / "code", files), notify="ntfy://SECRET")
    assert sorted(sent) == ["config.yaml", "job.json", "job.yaml.bak", "other.py", "search.py"]
    assert b"SECRET" not in b"".join(sent.values())
    assert json.loads(sent["job.json"]) == job | {"notify": []}
    assert sent["config.yaml"].decode() == files["config.yaml"]


def test_files_that_only_resemble_a_job_file_are_sent_as_they_are(tmp_path):
    files = {
        "rows.json": '[{"notify": 0, "search": 1, "url": "https://example.org"}]',
        "two.yaml": "notify: false\nmetric: acc\n---\nurl: https://example.org\n",
        "config.yaml": "metric: acc\nsearch: {depth: 3}\nnotify: http://localhost:8000\n# - http://localhost:9000\n",
        "data.py": 'URL = "http://localhost:8000/train.npz"',
    }
    assert packed(write(tmp_path / "code", files)) == {name: text.encode() for name, text in files.items()}


def test_credentials_are_known_by_name_or_by_content(tmp_path):
    backup = b'{"nasq_backup":1}\n'
    secret = {
        "keys/deploy": "-----BEGIN OPENSSH PRIVATE KEY-----\nx",
        "cloud.json": '{"type": "service_account", "private_key": "-----BEGIN PRIVATE KEY-----\\nx"}',
        "data.npz": gzip.compress(backup),
        "unpacked": backup,
    }
    named = ["a/PROD.ENV", ".env.local", "_netrc", ".pypirc", ".aws/credentials", "kaggle.json", ".envrc.old"]
    named += ["credentials.json", "conf/secrets.yaml"]
    harmless = {"env.py": "", "grid.env/maze.py": "", "data.gz": gzip.compress(b"1"), "cut.gz": b"\x1f\x8b"}
    harmless["keys.py"] = "HEADER = '-----BEGIN PRIVATE KEY-----'"
    code = write(tmp_path / "code", secret | dict.fromkeys(named, "x") | harmless)
    (code / "login").symlink_to(code / "_netrc")
    assert sorted(packed(code)) == sorted(harmless)


def test_include_sends_what_it_names_as_it_is(tmp_path):
    files = {".gitignore": "data/\n", "prod.env": "A=1", "data/a/x": "", "data/y": "", "data/a/.netrc": ""}
    code = write(tmp_path / "code", files | {"job.yaml": JOB.replace("NOTIFY", "notify: ntfy://SECRET")})
    sent = packed(code, include=["./prod.env", "data/a/", "job.yaml"])
    assert sorted(sent) == [".gitignore", "data/a/x", "job.yaml", "prod.env"]
    assert b"SECRET" in sent["job.yaml"]
    with pytest.raises(nasq.InputError, match=r"include: .* has no prod\.evn"):
        packed(code, include="prod.evn")
    with pytest.raises(ValueError, match="inside the code folder"):
        job_spec(include="../prod.env")


def test_code_that_names_a_file_of_secrets_is_warned_of(tmp_path, caplog):
    packed(write(tmp_path / "code", {"train.py": "load_dotenv('prod.env')", "prod.env": "", "old.env": ""}))
    assert caplog.messages == [
        "Warning: train.py names prod.env, which is not sent, since it may hold secrets; if trials need it, "
        "list it in `include`"
    ]
