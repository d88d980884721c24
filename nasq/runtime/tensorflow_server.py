"""Run a TensorFlow server for the cluster task that TF_CONFIG names, until this process is killed.

Run it as `python -m nasq.runtime.tensorflow_server`.
"""

from __future__ import annotations

import json
import os
from typing import Any


def start_server(tf_config: str) -> Any:
    """Start and return a `tf.distribute.Server` for the task in `tf_config`, a value of TF_CONFIG."""
    import tensorflow as tf

    config = json.loads(tf_config)
    return tf.distribute.Server(
        tf.train.ClusterSpec(config["cluster"]),
        job_name=config["task"]["type"],
        task_index=config["task"]["index"],
        protocol=config.get("rpc_layer"),
    )


if __name__ == "__main__":
    start_server(os.environ["TF_CONFIG"]).join()
