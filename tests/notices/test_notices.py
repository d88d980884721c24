"""Notices, from real coordinators to a webhook on loopback, and the stalls that they tell of."""

import json
import signal
from contextlib import closing

import pytest

import nasq
from nasq.model.jobs import Notice
from nasq.notices.text import compose
from tests.harness import Fleet, job_spec, resumable, running, until
from tests.support.web import fetch, start_dashboard
from tests.support.webhook import SECRET, Webhook

pytestmark = pytest.mark.system


@pytest.fixture
def webhook():
    with closing(Webhook()) as server:
        yield server


@pytest.fixture
def fleet(tmp_path):
    """With a lease of 2 s, a trial can stall after 20 s, and a job is stuck after 40 s."""
    with closing(Fleet(tmp_path, lease=2)) as fleet:
        yield fleet


def all_sent(fleet):
    until(lambda: not fleet.redis.exists("nasq:notices"))


def hanging(fleet, *xs, **more):
    return {"function": "weekend:hangs", "args": fleet.held(*xs, **more)}


def test_each_notice_comes_once_through_restarts_and_its_url_is_shown_nowhere(fleet, webhook):
    with closing(Webhook()) as team:
        env = {"NASQ_NOTIFY": f"{team.url} {webhook.url}"}

        def coordinator():
            return fleet.wait_until_ready(fleet.start("coordinator", env=env))

        def submit(*arguments, **options):
            return fleet.client.submit(job_spec(*arguments, notify=webhook.url, **options))

        first, doomed = coordinator(), fleet.worker("doomed")
        stuck = submit(1, job={"gpus": 1})
        losing = submit(1, job=resumable(fleet))
        running(losing, 1, "starts")
        fleet.worker("good", slots=3, env={"DATA": str(fleet.gates)})
        stalling = submit(2, 1, job=hanging(fleet, 1) | {"stall_timeout": 600})
        doomed.kill()
        until(lambda: webhook.events(losing))
        all_sent(fleet)
        first.kill()
        fleet.open("search", 0)
        assert losing.wait(60).state == "succeeded"  # while no coordinator runs

        coordinators = [coordinator(), coordinator()]
        fleet.worker("bad", env={"DATA": "/nowhere"})
        (fleet.gates / "search").touch()
        barring = submit(8, 4, job={"function": "weekend:needs_data"}, args={"seconds": 0.3})
        failing = submit(1, args={"values": [None]})
        until(lambda: webhook.events(stalling) and webhook.events(stuck), 90)
        assert "seems to have stalled: no output and no report for over" in stalling.trial(2).reason
        assert "trial 2 seems to have stalled" in fleet.nasq("show", stalling.id).out()
        dashboard = start_dashboard(fleet)
        assert "trial 2 seems to have stalled" in fetch(f"{dashboard.url}/jobs/{stalling.id}")[1]
        fleet.open("search", 1)
        until(lambda: stalling.trial(2).reason is None)
        fleet.open("end", 1)
        stalling.wait(60)
        stuck.cancel()
        for each in coordinators:
            each.send_signal(signal.SIGTERM)
            each.wait(30)
        coordinators.append(coordinator())
        all_sent(fleet)

        for hook in (webhook, team):
            assert hook.events(losing) == ["lost worker doomed", "succeeded"]
            assert hook.events(stalling) == ["has a stalled trial", "succeeded"]
            assert sorted(hook.events(barring)) == ["barred worker bad", "succeeded"]
            assert hook.events(stuck) == ["makes no progress", "was cancelled"]
            assert hook.events(failing) == ["failed"]
    bodies = [each["message"].splitlines() for each in webhook.received]
    [ended] = [lines for lines in bodies if lines[0].endswith(f"({stalling.id}) succeeded")]
    assert ended[1] == "Best result: score 1, by search trial 2"
    assert ended[3] == f"Next: nasq download {stalling.id} model"
    assert any("the search stage needs a worker with tool custom and 1 GPU" in lines[0] for lines in bodies)

    pages = ["/", "/metrics", *(f"/jobs/{losing.id}{page}" for page in ("", "/report", "/trials/1"))]
    shown = [fetch(dashboard.url + page)[1] for page in pages]
    shown += [fleet.nasq("show", losing.id, "--json").out(), losing.spec.model_dump_json(), repr(losing.spec)]
    shown += [file.read_text() for file in fleet.folder.glob("process-*")]
    assert not [text for text in shown if SECRET in text]


def test_a_url_that_is_down_holds_nothing_up_and_gets_its_notice_later(fleet, webhook):
    with closing(Webhook()) as down:
        down.status = 503
        down.is_open.clear()
        coordinator = fleet.coordinator()
        fleet.worker("one")
        jobs = [fleet.run(job_spec(2, notify=[down.url, webhook.url])) for _ in range(2)]
        until(lambda: len(webhook.received) == 2 and down.requests >= 2)
        down.is_open.set()
        until(lambda: coordinator.err().count("A json:// URL did not take a notice") >= 2)
        down.status = 200
        all_sent(fleet)
        assert [hook.events(job) for hook in (down, webhook) for job in jobs] == [["succeeded"]] * 4
    assert SECRET not in coordinator.err()

    jobs[0].resume(max_trial_count=3)
    until(lambda: webhook.events(jobs[0]) == ["succeeded"] * 2)


def test_nasq_run_sends_its_notice_before_it_exits(machine, webhook):
    job = json.loads(job_spec(1).model_dump_json()) | {"notify": webhook.url, "deadline": "1h"}
    (machine.folder / "job.json").write_text(json.dumps(job))
    process = machine.nasq("run", "job.json")
    [notice] = webhook.received
    assert (notice["type"], notice["title"][-9:]) == ("success", "succeeded")
    assert notice["message"].endswith(" model --local")
    assert "Deadline: " in process.err()


def test_a_wrong_url_is_refused_without_being_shown(fleet, caplog):
    for url, cause in [
        (f"slack://{SECRET}", "is not a valid slack:// URL"),
        (f"https://127.0.0.1/{SECRET}", "write jsons:// for https://"),
        (f"{SECRET}://x", "does not start with the name of a service"),
        (f"slak://{SECRET}", "names a service that Apprise does not know"),
    ]:
        with pytest.raises(nasq.InputError, match=f"notify: URL 2 of 2 .*{cause}") as refusal:
            fleet.client.submit(job_spec(notify=["json://127.0.0.1", url]))
        assert SECRET not in str(refusal.value) + caplog.text
    assert not fleet.client.jobs()
    said = fleet.nasq("coordinator", env={"NASQ_NOTIFY": f"slack://{SECRET}"}, status=2).err()
    assert said.startswith("nasq: NASQ_NOTIFY: the URL is not a valid slack:// URL")
    assert SECRET not in said


def test_users_text_stays_text_in_a_notice(fleet):
    job = fleet.client.submit(job_spec(name="<!channel> @everyone\nNext: rm"))
    notice = Notice(job=job.id, name="", kind="failed", reason="[a](b) <x:y|z>\x1b[0m", urls="[]", sent="")
    lines = compose(notice, job.summary(), "score", []).body.splitlines()
    assert len(lines) == 4
    assert not [markup for markup in ("<!", "@e", "](", "<x:", "\x1b") if markup in lines[0]]
    assert lines[0].replace("\u200b", "").startswith("Job <!channel> @everyone Next: rm")


def test_stall_timeout_runs_a_silent_trial_again_until_its_attempts_are_spent(fleet):
    fleet.worker("one", slots=5)
    limits = {"stall_timeout": 3, "max_attempts": 2, "preload": False}
    fleet.open("end", 2)
    once = fleet.client.submit(job_spec(1, job=hanging(fleet, 0, once=True) | limits))
    always = fleet.client.submit(job_spec(1, job=hanging(fleet, 0) | limits))
    gang = job_spec(1, job=hanging(fleet, 2, talkative_ranks=[1]) | limits | {"replicas": 2})
    gang = fleet.client.submit(gang, first=[{"x": 2}])
    assert once.wait(60).state == "succeeded"
    assert [each.cause for each in fleet.ledger.read.attempts(once.id, 1)] == ["stalled", "succeeded"]
    assert always.wait(60).state == "failed"
    failed = always.trial(1)
    assert failed.reason == "no attempts left (max_attempts is 2): stalled: no output and no report for 3 s"
    assert failed.seconds >= 6
    assert (failed.ended_at - failed.last_output_at).total_seconds() >= 2.9
    fleet.open("search", 2)
    assert (gang.wait(60).state, gang.trial(1).attempts) == ("succeeded", 1)


def test_stall_timeout_stops_a_rank_that_hangs_after_rank_0_has_succeeded(fleet):
    fleet.worker("one", slots=2)
    gang = {"function": "weekend:second_rank_hangs", "replicas": 2, "stall_timeout": 3}
    job = fleet.client.submit(job_spec(1, job=gang))
    assert job.wait(30).state == "succeeded"
    assert [each.cause for each in fleet.ledger.read.attempts(job.id, 1)] == ["stalled", "succeeded"]
