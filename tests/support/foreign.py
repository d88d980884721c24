"""Jobs in the forms of Vertex AI and Batch AI."""

import json
import os
from pathlib import Path

import pytest

GENO = "pyglove.generators.geno."


def samples(pattern):
    """From the folder in NASQ_TEST_DATA."""
    if not os.environ.get("NASQ_TEST_DATA"):
        pytest.skip("NASQ_TEST_DATA is not set")
    return sorted(Path(os.environ["NASQ_TEST_DATA"], "formats").glob(pattern))


def saved(document, name="foreign.json"):
    Path(name).write_text(json.dumps(document, indent=1))
    return name


def pool(epochs=2, replicas=1, **machine):
    container = {
        "args": [f"--epochs={epochs}"],
        "env": [
            {"name": "ROOT", "value": "/data"},
            {"name": "SET", "value": "$(ROOT)/$(CLOUD_ML_TRIAL_ID) $$(ROOT)"},
        ],
    }
    return {
        "containerSpec": container,
        "machineSpec": {"machineType": "n1-standard-4", **machine},
        "replicaCount": replicas,
    }


def nas_job(*train_pools):
    width = {
        "_type": GENO + "Choices",
        "location": "layers[0].width",
        "candidates": [{"_type": GENO + "Template", "index": index} for index in range(3)],
        "literal_values": ["16", "32", "64"],
    }
    return {
        "displayName": "größe",
        "labels": {"team": "vision"},
        "nasJobSpec": {
            "searchSpaceSpec": json.dumps({"_type": GENO + "Template", "elements": [width]}),
            "multiTrialAlgorithmSpec": {
                "multiTrialAlgorithm": "GRID_SEARCH",
                "metric": {"metricId": "top_1", "goal": "MAXIMIZE"},
                "searchTrialSpec": {
                    "searchTrialJobSpec": {"workerPoolSpecs": [pool()], "scheduling": {"timeout": "3600s"}},
                    "maxTrialCount": 3,
                    "maxParallelTrialCount": 2,
                    "maxFailedTrialCount": 1,
                },
                "trainTrialSpec": {
                    "trainTrialJobSpec": {"workerPoolSpecs": list(train_pools or [pool(150)])},
                    "maxParallelTrialCount": 1,
                    "frequency": 3,
                },
            },
        },
    }


def batch_job(**properties):
    return {
        "properties": {"nodeCount": 2, "stdOutErrPathPrefix": "$AZ_BATCHAI_JOB_MOUNT_ROOT/logs", **properties}
    }
