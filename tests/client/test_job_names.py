"""What a job's name means on a fleet that several people use."""

import getpass
import json
from contextlib import closing

import pytest

import nasq
from nasq import InputError
from tests.harness import Fleet, job_spec
from tests.support import stepper


@pytest.fixture(scope="module")
def _redis(tmp_path_factory):
    with closing(Fleet(tmp_path_factory.mktemp("names"))) as fleet:
        yield fleet


@pytest.fixture
def team(_redis, monkeypatch):
    """Redis alone. `submit` is as some login, and all else is as ann."""

    def submit(login, spec=None, **fields):
        with monkeypatch.context() as patch:
            patch.setenv("LOGNAME", login)
            return _redis.client.submit(spec or job_spec(**{"name": "mobile"} | fields))

    _redis.redis.flushall()
    _redis.submit = submit
    _redis.env["LOGNAME"] = "ann"
    monkeypatch.setenv("LOGNAME", "ann")
    return _redis


def test_a_name_means_the_callers_newest_job(team):
    older, newer, bobs = team.submit("ann"), team.submit("ann"), team.submit("bob")
    team.nasq("cancel", "mobile")
    assert [job.state for job in (older, newer, bobs)] == ["running", "cancelled", "running"]


def test_the_start_of_an_id_reads_a_colleagues_job_and_changes_only_ones_own(team):
    bobs, own = team.submit("bob"), team.submit("ann")
    assert "give its whole id" in team.nasq("cancel", bobs.id[:9], status=2).err()
    assert team.client.job(bobs.id[:9]).state == "running"
    team.nasq("cancel", own.id[:9])
    assert (bobs.state, own.state) == ("running", "cancelled")


def test_a_command_changes_a_colleagues_job_only_by_its_id(team):
    bobs = team.submit("bob")
    for command in (["cancel", "mobile"], ["resume", "mobile"], ["promote", "mobile", 1]):
        said = team.nasq(*command, status=2).err()
        assert f"job {bobs.id} belongs to bob" in said
    assert bobs.state == "running"
    assert team.nasq("cancel", bobs.id).out() == f"Job {bobs.id} of bob: cancelled\n"


@pytest.mark.parametrize(
    "change",
    [
        lambda job: job.cancel(),
        lambda job: job.cancel(1),
        lambda job: job.pause(),
        lambda job: job.update(priority=1),
        lambda job: job.resume(),
        lambda job: job.enqueue({"x": 50}),
        lambda job: job.promote(1),
        lambda job: job.delete(),
    ],
)
def test_a_handle_that_a_colleagues_name_gave_changes_nothing(team, change):
    team.submit("bob")
    with pytest.raises(nasq.InputError, match="belongs to bob"):
        change(team.client.job("mobile"))


def test_reading_by_name_says_whose_job_it_is_and_never_picks_among_owners(team, caplog):
    bobs = team.submit("bob")
    assert team.client.job("mobile").id == bobs.id
    assert f"{bobs.id} of bob" in caplog.text
    cats = team.submit("cat")
    with pytest.raises(nasq.InputError, match=f"{cats.id} of cat, {bobs.id} of bob"):
        team.client.job("mobile")


def test_a_job_is_also_its_submitters_and_a_copy_of_a_spec_is_not_the_first_owners(team):
    for_the_team = team.submit("ann", owner="vision")
    copy = team.submit("bob", team.submit("ann", name="cell").spec)
    team.submit("bob", owner="vision")
    team.client.job("mobile").pause()
    assert (for_the_team.state, copy.summary().owner) == ("paused", "bob")
    assert team.client.job("cell").id != copy.id


def test_a_warm_start_takes_a_name_and_an_update_keeps_its_job(team):
    earlier = team.submit("ann")
    stepper.finish(team, stepper.claim(team, earlier, 1), 0.5)
    team.submit("bob")
    spec = job_spec(name="mobile", warm_start="mobile")
    job = team.submit("ann", spec)
    assert job.spec.warm_start == [earlier.id]
    job.cancel()
    job.resume(update=spec)
    assert job.spec.warm_start == [earlier.id]
    job.cancel()
    with pytest.raises(nasq.InputError, match="warm_start differs"):
        job.resume(update=job_spec(warm_start="cell"))
    with pytest.raises(nasq.InputError, match="warm_start: there is no job 'mobil'; did you mean 'mobile'"):
        team.submit("ann", warm_start="mobil")


@pytest.mark.parametrize("fields", [{"zzz": 1}, {"job": {"zzz": 1}}, {"pilo": 1}])
def test_a_mistyped_key_is_offered_only_keys_that_users_write(fields):
    with pytest.raises(ValueError, match="unknown key") as error:
        job_spec(**fields)
    assert not [key for key in ("pilot", "environment_digest", "submitter") if key in str(error.value)]


def test_a_misspelt_job_name_gets_the_right_one(ready):
    ready.run(job_spec(1, name="resnet-search"))
    assert ready.nasq("show", "resnet-serach", status=2).err().endswith("did you mean 'resnet-search'?\n")
    assert "--local" not in ready.nasq("show", "other", status=2).err()


def test_a_name_means_its_newest_job_but_delete_wants_only_one(fleet):
    name = "$(my) *search*"
    older, newer = (fleet.client.submit(job_spec(name=name, owner=owner)) for owner in ("alice", None))
    assert [fleet.client.job(text).id for text in (name, older.id[:8])] == [newer.id, older.id]
    listed = json.loads(fleet.nasq("list", "--json").out())
    assert {job["id"]: job["owner"] for job in listed} == {older.id: "alice", newer.id: getpass.getuser()}
    newer.cancel()
    assert "could mean any of 2 jobs" in fleet.nasq("delete", name, status=2).err()
    fleet.nasq("delete", newer.id[:8])
    assert fleet.client.job(name).id == older.id
    with pytest.raises(InputError, match="there is no job"):
        fleet.client.job("*")
