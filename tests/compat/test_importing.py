"""Reading the jobs of Vertex AI and Batch AI."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nasq
from nasq.spec.values import flatten
from tests.support.foreign import batch_job, nas_job, pool, samples, saved

T4 = {"acceleratorType": "NVIDIA_TESLA_T4", "acceleratorCount": 2}
IMAGE = "registry.example/trainer"
MPI = {
    "customMpiSettings": {
        "commandLine": "python $AZ_BATCHAI_INPUT_CODE/a.py --name 'two words'",
        "processCount": 4,
    }
}


def imported(document, command="python train.py", **options):
    return nasq.import_job(saved(document), command=command, **options)


def in_image(document):
    for part in flatten(document).values():
        if isinstance(part, dict) and "containerSpec" in part:
            part["containerSpec"]["imageUri"] = IMAGE
    return document


def paths(job):
    return {note.partition(":")[0].rpartition(".")[2] for note in job.notes}


def test_a_nas_job_keeps_both_stages_and_reports_the_rest():
    job = imported(in_image(nas_job(pool(9, **T4), pool(9, "2", **T4), pool(9), pool(1))))
    spec, env = job.spec, {"ROOT": "/data", "SET": "$(ROOT)/$(CLOUD_ML_TRIAL_ID) $$(ROOT)"}
    assert (spec.name, spec.algorithm, spec.metric.name, spec.timeout) == ("größe", "grid", "top_1", 3600)
    assert job.fields["space"] == {"layers[0]/width": [16, 32, 64]}
    assert job.fields["search"] == {
        "max_trial_count": 3,
        "max_parallel_trial_count": 2,
        "max_failed_trial_count": 1,
        "job": {
            "protocol": "vertex",
            "command": ["python", "train.py", "--epochs=2"],
            "image": IMAGE,
            "env": env,
        },
    }
    train = spec.train.job
    assert (train.replicas, train.parameter_servers, train.gpus, train.accelerator) == (
        3,
        1,
        2,
        "nvidia-tesla-t4",
    )
    assert paths(job) == {"labels", "imageUri", "machineType", "3", "searchTrialJobSpec"}
    assert any("waits for model_latency.json" in note for note in job.notes)
    Path("job.yaml").write_bytes(job.text.encode())
    assert nasq.NasJobSpec.from_file("job.yaml").model_dump(exclude="code") == spec.model_dump(exclude="code")


def test_a_nas_job_without_a_command_runs_its_images_entry_point():
    job = imported(in_image(nas_job(pool(9), pool(9))), None)
    assert (job.spec.train.job.image, job.spec.train.job.command) == (IMAGE, ["ENTRYPOINT", "--epochs=9"])
    assert not [note for note in job.notes if "its own command" in note]


@pytest.mark.parametrize("name", ["team/a:1", "x.example/team/a:1"])
def test_a_batch_job_keeps_its_image_and_not_the_login(name):
    registry = {"image": name, "serverUrl": "https://x.example/", "credentials": {"password": "hunter2"}}
    job = imported(batch_job(**MPI, containerSettings={"imageSourceRegistry": registry}), None)
    assert job.spec.search.job.image == "x.example/team/a:1"
    assert "credentials" in paths(job) and "hunter2" not in job.text + repr(job.notes)


def test_every_json_style_of_the_official_class_gives_the_same_job():
    from google.cloud.aiplatform_v1.types import NasJob

    document = nas_job(pool(9, **T4), {}, pool(9, 2))
    document["nasJobSpec"]["multiTrialAlgorithmSpec"]["metric"]["goal"] = "MINIMIZE"
    message, expected = NasJob.from_json(json.dumps(document)), imported(document)
    assert expected.spec.metric.goal == "minimize"
    for style in range(8):
        options = {
            "use_integers_for_enums": bool(style & 1),
            "preserving_proto_field_name": bool(style & 2),
            "always_print_fields_with_no_presence": bool(style & 4),
        }
        for written in (json.loads(NasJob.to_json(message, **options)), NasJob.to_dict(message, **options)):
            job = imported(written)
            assert (job.spec, len(job.notes)) == (expected.spec, len(expected.notes))


def test_a_job_that_resumes_another_is_a_warm_start():
    earlier, document = imported(nas_job()).spec, nas_job()
    document["nasJobSpec"] |= {"searchSpaceSpec": None, "resume_nas_job_id": "1234"}
    document["nasJobSpec"]["multiTrialAlgorithmSpec"] |= {"metric": None, "multiTrialAlgorithm": None}
    with pytest.raises(nasq.InputError, match="resume_nas_job_id: add --warm-start ID"):
        imported(document)
    resumed = imported(document, None, warm_start=SimpleNamespace(id="12e4", spec=earlier))
    Path("job.yaml").write_bytes(resumed.text.encode())
    assert nasq.NasJobSpec.from_file("job.yaml").warm_start == ["12e4"]
    assert resumed.spec == earlier.model_copy(update={"warm_start": ["12e4"]})


def test_a_batch_job_becomes_one_trial_and_its_secrets_stay_out():
    job = imported(
        batch_job(
            **MPI,
            jobPreparation={"commandLine": "pip install a; b"},
            inputDirectories=[{"id": "CODE", "path": "$AZ_BATCHAI_MOUNT_ROOT/code"}],
            environmentVariables=[{"name": "MODE", "value": "1.10"}, {"name": "NASQ_RANK", "value": "1"}],
            secrets=[{"name": "TOKEN", "value": "hunter2"}],
            constraints={"maxWallClockTime": "P1DT1H30M"},
            schedulingPriority="high",
        ),
        None,
    )
    assert job.fields["search"]["job"] == {
        "protocol": "batchai",
        "tool": "mpi",
        "replicas": 4,
        "command": ["python", "$AZ_BATCHAI_INPUT_CODE/a.py", "--name", "two words"],
        "prepare": ["bash", "-c", "pip install a; b"],
        "env": {"AZ_BATCHAI_INPUT_CODE": "$AZ_BATCHAI_MOUNT_ROOT/code", "MODE": "1.10"},
        "timeout": 91_800,
    }
    assert paths(job) == {
        "1",
        "jobPreparation",
        "nodeCount",
        "schedulingPriority",
        "secrets",
        "stdOutErrPathPrefix",
    }
    assert "hunter2" not in job.text + repr(job.notes)


@pytest.mark.parametrize(
    "line", ["> out", "*.txt", "'$HOME'", "${A:-b}", "$(date)", "a && b", "$RANK", "${PWD}/d", r"a\ b"]
)
def test_a_line_that_needs_a_shell_gets_one(line):
    job = imported(
        batch_job(chainerSettings={"pythonScriptFilePath": "$DIR/a b.py", "commandLineArgs": line})
    )
    assert job.spec.search.job.command == ["bash", "-c", f'"python" "$DIR/a b.py" {line}']


@pytest.mark.parametrize(
    ("document", "old", "new", "message"),
    [
        (nas_job(), '"MAXIMIZE"', "7", r"json:\d+: .*metric.goal: unknown value 7"),
        (nas_job(), '"maxTrialCount": 3', '"maxTrialCount": "3,5"', "maxTrialCount: '3,5' has a comma"),
        (nas_job(), '"maxTrialCount": 3', '"maxTrialCount": 3,5', r"json:\d+: a number has a comma"),
        (
            nas_job(),
            '"maxTrialCount": 3',
            '"maxTrialCount": 3, "max_trial_count": 4',
            "given twice, under two",
        ),
        (nas_job(), '"maxTrialCount": 3', '"maxTrials": 3', "maxTrialCount: is missing"),
        (nas_job(), '"3600s"', '"1h"', "timeout: '1h' is not a duration such as 3600s"),
        (
            nas_job(),
            '"searchSpaceSpec": "{',
            '"searchSpaceSpec": "',
            "searchSpaceSpec: its text:1: not valid JSON",
        ),
        (batch_job(**MPI), "'two words'", "'two", "commandLine: has a quotation mark that is not closed"),
        (batch_job(**MPI, cntkSettings={}), "", "", "needs exactly one of"),
        (batch_job(**MPI, constraints={"maxWallClockTime": "P1M"}), "", "", "'P1M' is not a duration"),
        (batch_job(**MPI, outputDirectories=[{"id": "A"}] * 2), "", "", "the id 'A' is given twice"),
        ({"metric": 1}, "", "", "expected a Vertex AI NasJob, a PyGlove search space or a Batch AI job"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(document, old, new, message):
    Path("bad.json").write_text(json.dumps(document, indent=1).replace(old, new))
    with pytest.raises(nasq.InputError, match=message):
        nasq.import_job("bad.json", command="true")


@given(
    st.lists(
        st.text("01,?:-# \x85\u2028é[$'\"\n", max_size=4) | st.sampled_from(["1,1", "null", "1e3"]),
        min_size=1,
        max_size=30,
        unique=True,
    )
)
def test_any_text_reads_back_from_the_printed_file(tmp_path_factory, words):
    fields = batch_job(**MPI, environmentVariables=[{"name": "A", "value": words[0]}])
    file = tmp_path_factory.mktemp("job") / "job.yaml"
    job = nasq.import_job(saved(fields, file.with_suffix(".json")))
    job.fields["space"] = {"a[0]/b": words}
    file.write_bytes(job.text.encode())
    spec = nasq.NasJobSpec.from_file(file)
    assert (spec.space.root["a[0]/b"].values, spec.search.job.env) == (words, {"A": words[0]})


def parts(document):
    """Each container, with one of its keys."""
    for container in [document, *flatten(document).values()]:
        if isinstance(container, dict | list):
            yield from (
                (container, key)
                for key in (container if isinstance(container, dict) else range(len(container)))
            )


DOCUMENTS = (
    st.sampled_from([nas_job(pool(), pool(**T4), pool()), batch_job(**MPI, outputDirectories=[{"id": "A"}])])
    .map(json.dumps)
    .map(json.loads)
)


@given(
    DOCUMENTS,
    st.data(),
    st.sampled_from([None, "", "x", -1, 1e300, "nan", True, [], [None], {}, {"a": []}, "\0"]),
)
def test_no_value_in_any_place_gives_a_traceback(tmp_path_factory, document, data, value):
    container, key = data.draw(st.sampled_from(list(parts(document))))
    container[key] = value
    file = Path(saved(document, tmp_path_factory.mktemp("job") / "a.json"))
    try:
        job = nasq.import_job(file, command="true")
    except nasq.InputError as error:
        assert str(error).startswith(str(file))
    else:
        file.with_suffix(".yaml").write_bytes(job.text.encode())
        assert nasq.NasJobSpec.from_file(file.with_suffix(".yaml")).search == job.spec.search


@given(DOCUMENTS, st.data())
def test_an_unknown_field_in_any_place_is_reported(tmp_path_factory, document, data):
    file = tmp_path_factory.mktemp("job") / "a.json"
    before = nasq.import_job(saved(document, file), command="true").notes
    path, container = data.draw(
        st.sampled_from([each for each in flatten(document).items() if isinstance(each[1], dict)])
    )
    container["novel"] = "value"
    new = set(nasq.import_job(saved(document, file), command="true").notes) - set(before)
    assert new == {f"{path}.novel: left out; nasq has nothing like it"} or f"{path}: left out" in repr(before)


def test_the_samples_import_or_name_the_option_to_add():
    recipes, jobs = samples("batchai/recipes/**/*.json"), samples("vertex/nasjob-*.json")
    assert (len(recipes), len(jobs)) == (17, 4)
    for file in recipes:
        job = nasq.import_job(file)
        assert job.spec.search.job.protocol == "batchai"
        assert [note for note in job.notes if "nothing like it" in note and "$schema" not in note] == []
    earlier = SimpleNamespace(id="a1", spec=nasq.import_job(jobs[-1], command="python train.py").spec)
    for file in jobs:
        given = {"command": "python train.py"}
        if "resume" in file.name:
            given = {"warm_start": earlier}
            with pytest.raises(nasq.InputError, match="add --warm-start "):
                nasq.import_job(file)
        else:
            assert nasq.import_job(file).spec.search.job.command[0] == "ENTRYPOINT"
        job = nasq.import_job(file, **given).spec.search.job
        assert job.command[:3] == ["python", "train.py", "--num_epochs=2"]
        assert job.image.endswith("/trainer:latest")
