"""Indexes, git repositories and jobs for the tests of `requirements`. The real uv installs from them."""

import base64
import io
import subprocess
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.harness import job_spec

TRIAL = """
import os, pathlib, time, sample

def run(trial):
    gate = trial.args.get("gate")
    while gate and trial.params["x"] == 0 and not os.path.exists(gate):
        trial.report(waiting=1, step=1)
        time.sleep(0.05)
    return {"score": sample.VERSION}
"""


def wheel(name, version, *metadata, value=None, files=None):
    """The name and the content of a wheel whose one module has `VERSION`."""
    info, content = f"{name}-{version}.dist-info", io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(f"{name}.py", f"VERSION = {value or version}")
        for path, text in (files or {}).items():
            archive.writestr(path, text)
        head = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        archive.writestr(f"{info}/METADATA", "\n".join([*head, *metadata, ""]))
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return f"{name}-{version}-py3-none-any.whl", content.getvalue()


def source(folder, value, name="sample", more=""):
    """The files of a package that uv builds by itself, with no index."""
    project = f"[project]\nname = '{name}'\nversion = '1'\n{more}\n"
    system = "[build-system]\nrequires = ['uv_build']\nbuild-backend = 'uv_build'"
    return {
        f"{folder}/pyproject.toml": project + system,
        f"{folder}/src/{name}/__init__.py": f"VERSION = {value}",
    }


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


class Index:
    """A package index in a folder."""

    def __init__(self, folder):
        folder.mkdir(parents=True)
        self.folder, self.url = folder, folder.as_uri()

    def publish(self, name, version, *metadata, **more):
        file, content = wheel(name, version, *metadata, **more)
        write(self.folder / name, {file: content})
        with (self.folder / name / "index.html").open("a") as page:
            page.write(f'<a href="{file}">{file}</a>\n')
        return self


class Repository:
    """A git repository that holds the package `sample`."""

    def __init__(self, folder):
        self.folder, self.url = folder, f"git+{folder.as_uri()}"
        subprocess.run(["git", "init", "-q", "-b", "main", folder], check=True)

    def commit(self, value, more=""):
        write(self.folder, source(".", value, more=more))
        git = ["git", "-C", self.folder, "-c", "user.name=a", "-c", "user.email=a@example.com"]
        for arguments in (["add", "."], ["commit", "-qm", "change"], ["update-server-info"]):
            subprocess.run([*git, *arguments], check=True)
        return self


@contextmanager
def served(folder, password=None):
    """Serve a folder on loopback, and yield HOST:PORT. With a password, the user is `me`."""
    expected = "Basic " + base64.b64encode(f"me:{password}".encode()).decode()

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if not password or self.headers["Authorization"] == expected:
                del self.headers["If-Modified-Since"]  # which counts in whole seconds
                return super().send_head()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            return self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def needing(folder, files, count=1, block=None, **more):
    """A job whose code has these files, of which the first is its `requirements`."""
    write(folder, {"uses.py": TRIAL, **files})
    block = {"function": "uses:run", "requirements": next(iter(files)), **(block or {})}
    return job_spec(count, count, job=block, code=folder, keep=None, **more)


def start_machine(fleet, name, index, *options, env=None):
    """Start an unnamed worker with a NASQ_HOME of its own, and `index` as its default one."""
    own = {"NASQ_HOME": str(fleet.folder / name), "NASQ_ARTIFACTS": str(fleet.folder / "home/artifacts")}
    settings = own | {"UV_DEFAULT_INDEX": index, "UV_HTTP_RETRIES": "0"} | (env or {})
    return fleet.wait_until_ready(fleet.start("worker", "--tools=custom", *options, env=settings))


def values(job):
    """The value of each trial, once the job has succeeded."""
    job.wait(60)
    assert job.state == "succeeded", job.reason
    return [trial.value for trial in job.trials()]
