"""The description of a TensorFlow cluster, and of one server in it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, ConfigDict, Field, RootModel, model_serializer, model_validator

from nasq.errors import did_you_mean
from nasq.runtime.tensorflow_server import start_server
from nasq.spec.fields import Integer, Spec, refuse

_JOB_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_ADDRESS = re.compile(r"(?:\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.-]+):([0-9]{1,5})")
_AT_MOST_ONE = ("chief", "evaluator")


class TensorFlowClusterSpec(RootModel[tuple[tuple[str, tuple[str, ...]], ...]]):
    """An immutable mapping from a TensorFlow cluster's job names to the addresses of their tasks.

    A job here is TensorFlow's group of tasks, such as `worker` or `ps`, and not a nasq job. A task's index is
    its position in its job's list. `cluster["worker"]` gives a job's addresses as a tuple, and iteration
    gives the job names in sorted order.

    Args:
        root: A mapping from each job's name to a list of `host:port` addresses.
        **jobs: The same as keyword arguments, in place of `root`.

    Raises:
        pydantic.ValidationError: If there is no job, a job has no task, a name or an address is malformed, an
        address is repeated, or there is more than one `chief` or `evaluator`.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    if TYPE_CHECKING:

        def __init__(self, root: Mapping[str, Sequence[str]] = ..., **jobs: Sequence[str]) -> None: ...

    @model_validator(mode="before")
    @classmethod
    def _checked(cls, jobs: Any) -> Any:
        if isinstance(jobs, cls):
            return jobs.root
        if not isinstance(jobs, Mapping) or not jobs:
            raise ValueError('expected job names with their addresses, as in {"worker": ["host:2222"]}')
        seen: set[str] = set()
        for name, addresses in jobs.items():
            if not isinstance(name, str) or not _JOB_NAME.fullmatch(name):
                refuse("not a job's name; use a letter, then letters, digits or _", str(name))
            if not isinstance(addresses, list | tuple) or not addresses:
                refuse("expected a list of at least one host:port", name)
            if name in _AT_MOST_ONE and len(addresses) > 1:
                refuse(f"TensorFlow allows one {name} at most", name)
            for index, address in enumerate(addresses):
                found = isinstance(address, str) and _ADDRESS.fullmatch(address)
                if not found or not 0 < int(found[1]) < 65536:
                    refuse(f"{address!r} is not host:port", name, index)
                if address in seen:
                    refuse(f"{address} is given to two tasks", name, index)
                seen.add(address)
        return sorted(jobs.items())

    @model_serializer
    def as_dict(self) -> dict[str, list[str]]:
        """Return a copy of the cluster, in the form that `tf.train.ClusterSpec` takes."""
        return {name: list(addresses) for name, addresses in self.root}

    def __getitem__(self, job_name: str) -> tuple[str, ...]:
        return dict(self.root)[job_name]

    def __iter__(self) -> Iterator[str]:  # type: ignore[override]
        return (name for name, _ in self.root)

    def keys(self) -> list[str]:
        """Return the TensorFlow cluster's job names (such as "ps" and "worker"), sorted."""
        return list(self)

    def __repr__(self) -> str:
        return f"TensorFlowClusterSpec({self.as_dict()})"


def tf_config_fields(cluster: Mapping[str, Sequence[str]], job_name: str, index: int) -> dict[str, Any]:
    """Return the `cluster` and `task` fields of `TF_CONFIG` for one task. Jobs without tasks are omitted."""
    return {
        "cluster": {name: addresses for name, addresses in cluster.items() if addresses},
        "task": {"type": job_name, "index": index},
    }


def _protocol(proto: str) -> str:
    if not re.fullmatch(r"grpc(\+\w+)?", proto):
        raise ValueError(f"{proto!r} is not one of TensorFlow's protocols, such as grpc or grpc+verbs")
    return proto


class TensorFlowServer(Spec):
    """One task of a TensorFlow cluster. It is immutable.

    Args:
        cluster_spec: The cluster, as a `TensorFlowClusterSpec` or a mapping.
        job_name: The name of the task's job in the cluster, such as `worker`.
        task_idx: The task's index in its job. As in TensorFlow, it is optional if the job has one task.
        proto: The protocol, such as `grpc+verbs`. TensorFlow's default is `grpc`.

    Raises:
        pydantic.ValidationError: If the cluster has no such task, or `proto` is not a gRPC protocol.
        TypeError: If more than four positional arguments are given.
    """

    model_config = ConfigDict(frozen=True)

    cluster_spec: TensorFlowClusterSpec
    job_name: str
    task_idx: Annotated[Integer, Field(ge=0)] | None = None
    proto: Annotated[str, AfterValidator(_protocol)] | None = None

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        """Accept the fields by position too, which a pydantic model does not do by default."""
        names = list(type(self).model_fields)
        if len(args) > len(names):
            raise TypeError(f"TensorFlowServer takes at most these arguments: {', '.join(names)}")
        super().__init__(**dict(zip(names, args, strict=False)), **kwargs)

    @model_validator(mode="after")
    def _names_a_task(self) -> Self:
        if self.job_name not in self.cluster_spec:
            hint = did_you_mean(self.job_name, self.cluster_spec)
            refuse(f"the cluster has no job {self.job_name!r}; {hint}", "job_name")
        tasks = len(self.cluster_spec[self.job_name])
        if self.task_idx is None and tasks > 1:
            refuse(f"is required, since job {self.job_name} has {tasks} tasks", "task_idx")
        if (self.task_idx or 0) >= tasks:
            refuse(f"must be below {tasks}, the number of tasks in job {self.job_name}", "task_idx")
        return self

    @property
    def address(self) -> str:
        """This task's `host:port`."""
        return self.cluster_spec[self.job_name][self.task_idx or 0]

    def tf_config(self) -> str:
        """Return the JSON value of the `TF_CONFIG` environment variable for this task."""
        config = tf_config_fields(self.cluster_spec.as_dict(), self.job_name, self.task_idx or 0)
        if self.proto:
            config["rpc_layer"] = self.proto
        return json.dumps(config)

    def start(self) -> Any:
        """Start this task's server in the current process. It runs until the process ends.

        Returns:
            The running `tf.distribute.Server`.

        Raises:
            ImportError: If TensorFlow is not installed.
        """
        return start_server(self.tf_config())
