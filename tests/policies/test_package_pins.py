"""The rules by which a job's machines agree on its packages."""

from nasq.policies.packages import AgreedPins, agreement, with_pins

JOB = {
    "file": {"search": {"torch": "2.13.0+cu126", "own": "@abc"}, "measure": {"torch": "2.5.0", "tflite": "1"}}
}


def test_a_stage_must_have_its_own_releases_in_any_build():
    agreed = agreement(JOB, "file", "search")
    assert agreed.required == {"torch": "2.13.0"}
    assert agreed.preferred == {"torch": "2.13.0+cu126", "tflite": "1"}


def test_a_new_stage_must_have_the_commits_and_prefers_the_searchs_versions():
    preferred = {"torch": "2.13.0+cu126", "tflite": "1"}
    assert agreement(JOB, "file", "train") == AgreedPins(None, {"own": "abc"}, {}, preferred)


def test_other_requirements_are_bound_by_nothing():
    assert agreement(JOB, "changed", "search") == AgreedPins()


def test_a_machine_of_another_platform_adds_its_own_packages_and_changes_none():
    after = with_pins(JOB, "file", "search", {"torch": "2.13.0", "arm-only": "3"})
    assert after["file"] == JOB["file"] | {"search": JOB["file"]["search"] | {"arm-only": "3"}}
