"""Real workers pack GPUs by memory, keep away from other programs' memory, and retry what runs out of it."""

import os

import pytest

from tests.harness import causes, job_spec, running, until
from tests.support.driver import T4

GB = 2**30


def holding(folder, cards, needs, parallel=None, args=None, **block):
    args = {"folder": str(folder), "cards": cards, "needs": needs, **(args or {})}
    block = {"function": "memory:hold", **block}
    return job_spec(len(needs), parallel or len(needs), size=len(needs), job=block, args=args)


def test_of_trials_that_need_2_to_100_gb_and_ask_for_6_exactly_those_over_80_are_infeasible(fleet, tmp_path):
    fleet.coordinator("--no-reconciler")
    fleet.worker("small", "--gpus=0", "--gpu-memory=24GB", slots=None)
    fleet.worker("large", "--gpus=1", "--gpu-memory=80GB", slots=4)
    needs = [20, 100, 5, 79, 2, 24, 81, 6, 25, 60, 3, 80, 12, 4, 90, 40, 23, 5, 70, 2]
    job = fleet.run(holding(tmp_path, {"0": 24, "1": 80}, needs, 10, gpu_memory="6GB", max_attempts=1))
    assert job.state == "succeeded"
    assert [trial.state for trial in job.trials()] == ["infeasible" if n > 80 else "succeeded" for n in needs]
    assert {trial.worker for trial in job.trials() if needs[trial.params["x"]] > 24} == {"large"}
    assert job.trial(2).reason.startswith("out of memory on a GPU of 80 GB, and no larger one can run it")
    assert max(trial.attempts for trial in job.trials()) <= 3
    assert not job.summary().worker_faults
    fleet.assert_nothing_is_held()


def test_a_neighbours_victim_runs_again_alone_and_default_slots_leave_room_for_every_share(fleet, tmp_path):
    fleet.worker("box", "--gpus=0", "--gpu-memory=24GB", slots=None)
    cpu = fleet.client.submit(job_spec(12, 12, args=fleet.held()))
    until(lambda: [trial.gate for trial in cpu.trials()].count("parked") == 11)
    greedy = fleet.client.submit(holding(tmp_path, {"0": 24}, [20], args=fleet.held(), gpu_memory="4GB"))
    running(greedy, 1)
    small = fleet.client.submit(holding(tmp_path, {"0": 24}, [0.5] * 6, args=fleet.held(), gpu_memory="4GB"))
    until(
        lambda: len(small.trials(state="running")) == 5 and small.trials(state="queued")[0].gate == "parked"
    )
    assert small.trials(state="queued")[0].reason == "waits for 4 GB of free GPU memory"
    assert len(cpu.trials(state="running")) == 1
    cpu.cancel()
    fleet.open("search", *range(1, 6))
    until(lambda: small.summary().completions == 5)

    victim = fleet.client.submit(holding(tmp_path, {"0": 24}, [5], gpu_memory="6GB"))
    until(lambda: causes(fleet, victim, 1) == ["out_of_memory"] and victim.trial(1).gate == "parked")
    assert victim.trial(1).reason.startswith("waits for a free GPU; its last attempt ended: out of memory")
    fleet.open("search", 0)
    assert victim.wait(60).state == "succeeded"
    assert [each.resources.gpus for each in fleet.ledger.read.attempts(victim.id, 1)] == [0, 1]


def test_a_request_that_no_gpu_could_hold_says_so_at_once(fleet):
    fleet.worker("box", "--gpus=0,1", "--gpu-memory=24GB,80GB")
    file = fleet.write(job_spec(1, job={"gpu_memory": "100GB"}))
    cause = "100 GB of GPU memory, and the largest GPU that it may use has 80 GB"
    submitted = fleet.nasq("submit", file)
    assert cause in submitted.err()
    fleet.coordinator()
    assert until(fleet.client.job(submitted.out().strip()).trials)[0].reason.endswith(cause)
    said = fleet.nasq("run", file, "--gpus=0", "--gpu-memory=24GB", status=2).err()
    assert "search.job.gpu_memory: needs tool custom and 100 GB of GPU memory" in said


@pytest.mark.system
@pytest.mark.parametrize("pid", [os.getpid(), 0], ids=["on this host", "in another container"])
def test_a_gpu_that_a_stranger_fills_gets_only_the_trials_that_fit_beside_it(hasty, driver, bare, pid):
    hasty.worker("box", bare, slots=None, env=driver.has(T4))
    (stranger := driver.folder / f"held.GPU-aaaa.{pid and os.getpid()}.10240").touch()
    cards = {"GPU-aaaa": 15}
    whole = hasty.client.submit(holding(driver.folder, cards, [14], gpus=1))
    cause = "processes outside nasq hold 10 GB of the 15 GB of GPU GPU-aaaa on worker box"
    until(lambda: cause in (whole.trial(1).reason or ""))
    assert "10 GB by other programs" in " ".join(hasty.nasq("workers").out().split())

    small = hasty.client.submit(holding(driver.folder, cards, [2] * 3, args=hasty.held(), gpu_memory="2GB"))
    until(lambda: sorted(trial.gate or "" for trial in small.trials()) == ["", "", "parked"])
    hasty.open("search", 0, 1, 2)
    assert small.wait(60).counts["search"]["succeeded"] == 3
    assert [trial.attempts for trial in small.trials()] == [1, 1, 1]
    stranger.unlink()
    assert whole.wait(60).state == "succeeded"
    assert set(causes(hasty, whole, 1)) <= {"gpu_taken", "succeeded"}


@pytest.mark.system
def test_peaks_are_recorded_and_show_says_how_to_pack_more(fleet, driver, bare):
    fleet.worker("box", bare, slots=None, env=driver.has(T4))
    needs = [1, 2.5, 2]
    job = fleet.client.submit(holding(driver.folder, {"GPU-aaaa": 15}, needs, 1, fleet.held(), gpus=1))
    for x, need in enumerate(needs):
        until(lambda x=x: any(trial.id == x + 1 and trial.peak_gpu_memory for trial in job.trials()))
        assert job.trial(x + 1).peak_gpu_memory == need * GB
        fleet.open("search", x)
    job.wait(60)
    said = " ".join(fleet.nasq("show", job.id).out().split())
    assert "With `gpu_memory: 3GB` in search.job, and no `gpus`, 5 would fit on a GPU of 15 GB" in said
    assert "peak_gpu_memory" in job.to_dataframe()


def test_a_gang_with_too_few_gpus_gets_the_largest_shares_that_fit_and_is_then_infeasible(fleet, tmp_path):
    fleet.worker("box", "--gpus=0", "--gpu-memory=24GB", slots=2)
    job = fleet.run(holding(tmp_path, {"0": 24}, [30], gpu_memory="6GB", replicas=2))
    attempts = fleet.ledger.read.attempts(job.id, 1)
    assert [(each.resources.gpus, each.cause) for each in attempts] == [
        (0, "out_of_memory"),
        (0.5, "infeasible"),
    ]


def test_a_trial_that_needs_the_largest_gpu_waits_while_that_is_drained(fleet, tmp_path):
    for device, (name, size) in enumerate({"small": "24GB", "large": "80GB"}.items()):
        fleet.worker(name, f"--gpus={device}", f"--gpu-memory={size}")
    fleet.client.drain("large")
    job = fleet.client.submit(holding(tmp_path, {"0": 24, "1": 80}, [30], gpus=1))
    until(lambda: causes(fleet, job, 1) == ["out_of_memory"])
    assert job.trial(1).reason.startswith("waits for worker large, which is drained")
    fleet.client.drain("large", undo=True)
    assert job.wait(60).best.worker == "large"
    assert "nasq: attempt 1 ended: out of memory on a GPU of 24 GB" in job.logs(1)
    assert "ran again with more: 1" in fleet.nasq("show", job.id).out()
