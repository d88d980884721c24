"""A trainer that exports a model and waits for its latency, as on Vertex AI NAS. It does not import nasq."""

import argparse
import json
import os
import re
import time
from pathlib import Path

parser = argparse.ArgumentParser()
for flag in ("--nas_params_str", "--job-dir", "--target_device_latency_ms", "--epochs"):
    parser.add_argument(flag)
parser.add_argument("--real", action="store_true")
flags = parser.parse_args()
width = int(re.fullmatch(r"\d/3 \((\d+)\)", json.loads(flags.nas_params_str)["layers[0].width"])[1])
folder = Path(flags.job_dir, "saved_model")
if flags.real:
    import tensorflow as tf

    model = tf.Module()
    model.kernel = tf.Variable(tf.ones((8, width)))
    serve = tf.function(
        lambda x: {"y": x @ model.kernel}, input_signature=[tf.TensorSpec([None, 8], name="x")]
    )
    tf.saved_model.save(model, str(folder), signatures=serve)
else:
    (folder / "variables").mkdir(parents=True, exist_ok=True)
    (folder / "variables" / "width").write_text(str(width))
    (folder / "saved_model.pb").touch()
while not (folder / "model_latency.json").exists():
    time.sleep(0.02)
answer = json.loads((folder / "model_latency.json").read_text())
report = {"timestamp": time.time(), "top_1": width, "heard": answer["latency_in_milliseconds"]}
Path(os.environ["CLOUD_ML_HP_METRIC_FILE"]).write_text(
    json.dumps(report | {"memory": answer["model_memory"]}) + "\n"
)
