"""A trainer that knows only Vertex AI NAS's protocol. It does not import nasq."""

import argparse
import json
import os
import re
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
for flag in ("--nas_params_str", "--job-dir", "--epochs"):
    parser.add_argument(flag, required=True)
flags = parser.parse_args()
task = json.loads(os.environ["CLUSTER_SPEC"])["task"]
folder = Path(re.match(r".*nas/(search|train)/\d+", os.environ["AIP_MODEL_DIR"])[0])
assert folder == Path(flags.job_dir)
(folder / f"{task['type']}-{task['index']}.json").write_text(json.dumps(dict(os.environ)))
if task["type"] != "workerpool0":
    time.sleep(600)  # as a TensorFlow server does
tasks = sum(map(len, json.loads(os.environ["CLUSTER_SPEC"])["cluster"].values()))
while len(list(folder.glob("workerpool*"))) < tasks:
    time.sleep(0.01)

width = int(re.fullmatch(r"\d/3 \((\d+)\)", json.loads(flags.nas_params_str)["layers[0].width"])[1])
if width == 64:
    sys.exit()
entries = []
for epoch in range(1, int(flags.epochs) + 1):
    entry = {
        "timestamp": time.time(),
        "trial": os.environ["CLOUD_ML_TRIAL_ID"],
        os.environ["CLOUD_ML_HP_METRIC_TAG"]: str(width + epoch / 1000),
        "global_step": str(epoch * 10),
        "checkpoint_path": "",
        "model_flops": "2.5",
        "key_0": "latency",
        "value_0": "7",
    }
    entries = [*entries, entry][-100:]
    Path(os.environ["CLOUD_ML_HP_METRIC_FILE"]).write_text(
        "".join(json.dumps(e, sort_keys=True) + "\n" for e in entries)
    )
Path(os.environ["AIP_MODEL_DIR"]).mkdir()
Path(os.environ["AIP_MODEL_DIR"], "saved_model.pb").write_text(f"width {width}")
