"""Which metrics count as timings."""

import pytest

from nasq.policies.timings import limited_timings, ranked_timings, too_slow
from nasq.spec.objective import Constraint, MetricSpec
from nasq.worker.attempt.observers.timings import measures_apart
from tests.harness import job_spec
from tests.support.stepper import member


@pytest.mark.parametrize(
    ("names", "goal", "is_timing"),
    [
        (
            "latency latency_ms val/Latency p99_ms inferenceTime seconds_per_image runtime lat_us",
            "minimize",
            True,
        ),
        ("fps FPS throughput images_per_second tokens/per/s", "maximize", True),
        ("parameters params flops size_mb rms loss items timesteps latent_dim", "minimize", False),
        ("accuracy ms_ssim time_to_failure flops", "maximize", False),
    ],
)
def test_a_timing_is_known_by_its_name_and_its_direction(names, goal, is_timing):
    names, bound = names.split(), {"max" if goal == "minimize" else "min": 1}
    expected = names if is_timing else []
    assert ranked_timings([MetricSpec(name=name, goal=goal) for name in names]) == expected
    assert limited_timings([Constraint(metric=name, **bound) for name in names]) == expected


@pytest.mark.parametrize(
    ("values", "slow"),
    [
        ({"latency_ms": 6, "fps": 1, "size": 1}, ["latency_ms", "fps"]),
        ({"latency_ms": 6, "size": 9}, []),
        ({"latency_ms": 0.5}, []),
        ({"latency_ms": float("inf")}, []),
        ({"latency_ms": 5}, []),
    ],
)
def test_a_timing_is_in_doubt_only_if_load_alone_could_have_broken_the_limits(values, slow):
    limits = [
        Constraint(metric="latency_ms", min=1, max=5),
        Constraint(metric="fps", min=30),
        Constraint(metric="size", max=5),
    ]
    assert too_slow(limits, values) == slow


@pytest.mark.parametrize(
    ("device", "is_apart"),
    [({"reserved": True}, True), ({"reserved": False}, False), ({"reserved": True, "kernel": "box"}, False)],
)
def test_a_trainer_s_model_is_timed_alone_only_where_no_trainer_can_wait_for_that(device, is_apart):
    spec = job_spec(measure={"job": {"function": "timed:counts", "labels": ["jetson"]}})
    workers = [member("box"), member("device").model_copy(update={"labels": ["jetson"], **device})]
    assert measures_apart(spec, workers) == is_apart
