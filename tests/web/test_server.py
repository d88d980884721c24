"""The dashboard as a server, its data, and a job in a notebook."""

import html
import json
import math
import re
import shutil
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

import nasq
from nasq.web.feed import JobFeed
from nasq.web.serialize import curves
from tests.harness import PASSWORD, command, job_spec, running, until
from tests.support.web import fetch, start_dashboard


def text_of(url, query=""):
    """The words of a page's live sections."""
    markup = " ".join(json.loads(fetch(f"{url}?news=&{query}")[1])["markup"].values())
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


@pytest.fixture(scope="module")
def url(_standing):
    return start_dashboard(_standing).url


def test_prometheus_gets_queues_states_and_slots(ready, url):
    job = ready.client.submit(job_spec(7, 6, args=ready.held(1, 2, 3, 4, 5, 6), name='a "b"\\'))
    until(lambda: job.summary().counts["search"]["running"] == 4 and job.summary().completions)
    samples = [
        s for family in text_string_to_metric_families(fetch(f"{url}/metrics")[1]) for s in family.samples
    ]

    def values(name, **labels):
        return [s.value for s in samples if s.name == f"nasq_{name}" and labels.items() <= s.labels.items()]

    assert values("queue_depth", queue="nasq.custom.cpu") == [2]
    assert values("trials", job_id=job.id, job_name='a "b"\\', stage="search") == [2, 4, 1, 0, 0, 0, 0]
    assert values("slots") == values("slots_busy") == [2, 2]
    assert values("jobs", state="running") == values("coordinators") == [1]


def test_the_dashboard_only_reads_and_says_what_is_wrong_with_a_url(ready, url):
    job = ready.run(job_spec(1))
    trial = f"/jobs/{job.id}/trials/1"
    assert "NASQ_TRIAL_ID" in fetch(f"{url}{trial}/file?path=env.json")[1]
    assert fetch(f"{url}{trial}/log") == (200, "search trial for x=0\n")
    assert "<title>search · nasq" in fetch(f"{url}/jobs/{job.id}/report")[1]
    assert fetch(f"{url}/jobs/{job.id}", method="DELETE")[0] == fetch(url, method="POST")[0] == 405
    assert fetch(url, Host="elsewhere.example")[0] == 403
    for path, said in {
        "/jobs/abc": "there is no job",
        "/jobs/%3Cb%3E%ff": "there is no job &#39;&lt;b&gt;",
        f"/jobs/{job.id}/trials/9": "has no trial 9",
        f"/jobs/{job.id}/trials/one": "trial: expected a whole number",
        f"{trial}?attempt=2": "has no attempt 2",
        f"{trial}/log?rank=1": "has no rank 1",
        f"{trial}/file?path=..%2Frank-0.log": "has no file",
        "/static/..%2Fapp.py": "Not Found",
        "/?page=-1": "page: expected a whole number",
    }.items():
        status, body = fetch(url + path)
        assert (status, said in body) == (404, True), path
    assert fetch(f"{url}/jobs/{job.id}?news=%00-%C2%B2")[0] == 200
    job.delete()
    assert fetch(f"{url}/jobs/{job.id}?news=")[0] == 404


def test_everything_is_behind_the_password_and_an_outage_is_named(fleet):
    dashboard = start_dashboard(fleet, "--address=127.0.0.2", env={"NASQ_DASHBOARD_AUTH": "me:secret"})
    for path in ("/", "/metrics", "/static/live.js", "/jobs/abc"):
        assert {fetch(dashboard.url + path, auth)[0] for auth in (None, "me:", "me:secreT")} == {401}
    assert "No jobs" in fetch(dashboard.url, "me:secret")[1]
    taken = fleet.nasq("dashboard", "--port", fleet.port, status=2)
    assert f"port {fleet.port}: Address already in use" in taken.err()
    fleet.server.kill()
    fleet.server.wait()
    status, body = fetch(dashboard.url, "me:secret")
    assert (status, "cannot reach Redis" in body, PASSWORD in body) == (503, True, False)
    fleet.start_redis()
    assert fetch(dashboard.url, "me:secret")[0] == 200
    assert "Traceback" not in dashboard.err()


def test_the_front_page_says_who_holds_a_gpu_and_which_worker_is_draining(fleet):
    url = start_dashboard(fleet).url
    fleet.worker("a box", "--gpus=0", "--gpu-memory=24GB")
    spec = job_spec(1, args=fleet.held(), job={"gpu_memory": "6GB"}, name="<it>", owner="ann")
    running(fleet.client.submit(spec), 1)
    fleet.client.drain("a box")
    assert "<it>, trial 1 of ann: 6 GB" in (text := text_of(url))
    assert "a box draining" in text
    assert "nasq drain 'a box' --undo" in text
    assert "<it>" in text_of(url, "page=99")


def test_a_gangs_page_shows_the_log_of_the_rank_that_failed_without_its_colours(ready, url):
    script = r'printf "\033[31mI am rank $NASQ_RANK\033[0m\n"; [ $NASQ_RANK = 0 ] && sleep 600'
    job = ready.run(job_spec(1, job=command("sh", "-c", script, replicas=2)))
    text = text_of(f"{url}/jobs/{job.id}/trials/1")
    assert "Log of attempt 2, rank 1 Full log I am rank 1" in text
    assert "[31m" not in text + job.trial(1).reason


def test_a_feed_sends_only_what_has_changed_and_follows_a_resumed_trial(ready):
    job = ready.client.submit(job_spec(3, 1, args=ready.held(1)))
    running(job, 2)
    feed, cursor = JobFeed(ready.connection, job.id), ""

    def changed():
        nonlocal cursor
        *_, parts, cursor = feed.since(cursor)
        return {int(name): part for name, part in json.loads(parts).items() if name.isdigit()}

    assert changed().keys() == {1, 2}
    assert changed() == {}
    job.cancel()
    job.wait(30)
    assert {id: part["state"] for id, part in changed().items()} == {2: "cancelled"}
    ready.open("search", 1)
    job.resume()
    job.wait(30)
    parts = changed()
    assert parts.keys() == {2, 3}
    first, second = parts[2]["spans"]
    assert (first[3], second[3]) == ("interrupted", "succeeded")
    assert first[1] < first[2] < second[1] < second[2]
    cursor = "another-7"
    assert changed().keys() == {1, 2, 3}


def test_a_feed_names_the_best_trial_and_orders_the_rest(ready):
    job = ready.run(job_spec(2, 1, train=(2, 1, {"args": {"values": [0, 0.5]}})))
    parts = json.loads(JobFeed(ready.connection, job.id).since("").parts)
    assert parts["best"] == job.best().id == 3
    assert [(parts[id]["group"], parts[id]["score"]) for id in "321"] == [(0, -0.5), (1, -1), (1, 0)]


def test_a_feed_starts_afresh_when_redis_comes_back_with_an_older_ledger(fleet):
    url, job = start_dashboard(fleet).url, fleet.client.submit(job_spec(4, 1))
    shutil.copytree(fleet.folder / "appendonlydir", fleet.folder / "backup")
    job.enqueue({"x": 50})
    first = json.loads(fetch(f"{url}/jobs/{job.id}?news=")[1])
    fleet.server.kill()
    fleet.server.wait()
    shutil.copytree(fleet.folder / "backup", fleet.folder / "appendonlydir", dirs_exist_ok=True)
    fleet.start_redis()
    job.enqueue({"x": 60})
    second = json.loads(fetch(f"{url}/jobs/{job.id}?news={first['cursor']}")[1])
    assert [update["parts"]["2"]["architecture"] for update in (first, second)] == ["x=50", "x=60"]


def test_a_long_curve_keeps_its_ends_its_spikes_and_its_gaps():
    steps = {
        step: {"z": 0, "loss": {502: 50, 703: math.nan}.get(step, 1), "score": step} for step in range(10_001)
    }
    points = {(step, name): value for step, values in steps.items() for name, value in values.items()}
    score, loss = curves(points, "score", 2)
    assert (score["x"][0], score["y"][-1]) == (0, 10_000)
    assert len(score["x"]) <= 302
    assert {step: y for step, y in zip(loss["x"], loss["y"], strict=True) if y != 1} == {502: 50, 703: None}


def test_a_job_is_a_table_in_a_notebook_and_a_data_frame(ready, monkeypatch):
    block = command("echo", "{x}", metric_patterns={"score": "(.+)"})
    job = ready.run(
        job_spec(2, 1, job=block, train=(2, 1, block), name="<b>", space={"x": [1, 2], "y": ["<i>"]})
    )
    table = job._repr_html_()
    assert ("&lt;b&gt;" in table, table.count("y=&lt;i&gt;"), table.count("<tr>")) == (True, 3, 4)
    frame = job.to_dataframe()
    assert frame[["id", "stage", "value", "params.x"]].to_numpy().tolist() == [
        [1, "search", 1, 1],
        [2, "search", 2, 2],
        [3, "train", 2, 2],
    ]
    assert frame["search_trial"].dropna().tolist() == [2]
    assert (frame["ended_at"] > frame["started_at"]).all()
    assert (
        "cannot write to"
        in ready.nasq("report", job.id, "-o", "process-0.out/under-a-file.html", status=2).err()
    )
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(nasq.NasqError, match="pip install pandas"):
        job.to_dataframe()
    job.delete()
    assert job._repr_html_() is None


def test_a_job_that_has_not_started_gives_a_data_frame(fleet):
    frame = fleet.client.submit(job_spec()).to_dataframe()
    assert frame["state"].tolist() == ["queued"] * 2
    assert frame["ended_at"].dt.year.isna().all()
