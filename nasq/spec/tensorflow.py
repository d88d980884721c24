"""A TensorFlow cluster, and one server of it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, ConfigDict, Field, RootModel, model_serializer, model_validator

from nasq.errors import nearest
from nasq.runtime.tensorflow_server import start_server
from nasq.spec.fields import Integer, Spec, refuse

_JOB_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_ADDRESS = re.compile(r"(?:\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.-]+):([0-9]{1,5})")
_AT_MOST_ONE = ("chief", "evaluator")


class TensorFlowClusterSpec(RootModel[tuple[tuple[str, tuple[str, ...]], ...]]):
    """Job names, each with its tasks' `host:port` in order: a task's index is its place in the list."""

    model_config = ConfigDict(frozen=True)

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
        """A copy, in the form that `tf.train.ClusterSpec` takes."""
        return {name: list(addresses) for name, addresses in self.root}

    def __getitem__(self, job_name: str) -> tuple[str, ...]:
        return dict(self.root)[job_name]

    def __iter__(self) -> Iterator[str]:  # type: ignore[override]
        return (name for name, _ in self.root)

    def keys(self) -> list[str]:
        """The job names."""
        return list(self)

    def __repr__(self) -> str:
        return f"TensorFlowClusterSpec({self.as_dict()})"


def _protocol(proto: str) -> str:
    if not re.fullmatch(r"grpc(\+\w+)?", proto):
        raise ValueError(f"{proto!r} is not one of TensorFlow's protocols, such as grpc or grpc+verbs")
    return proto


class TensorFlowServer(Spec):
    """One task of a cluster.

    As in TensorFlow, `task_idx` may be left out when the job has one task, and `proto` defaults to grpc.
    """

    model_config = ConfigDict(frozen=True)

    cluster_spec: TensorFlowClusterSpec
    job_name: str
    task_idx: Annotated[Integer, Field(ge=0)] | None = None
    proto: Annotated[str, AfterValidator(_protocol)] | None = None

    def __init__(self, /, *in_order: Any, **by_name: Any) -> None:
        """`TensorFlowServer(cluster_spec, job_name, task_idx=None, proto=None)`"""
        names = list(type(self).model_fields)
        if len(in_order) > len(names):
            raise TypeError(f"TensorFlowServer takes at most these arguments: {', '.join(names)}")
        super().__init__(**dict(zip(names, in_order, strict=False)), **by_name)

    @model_validator(mode="after")
    def _names_a_task(self) -> Self:
        if self.job_name not in self.cluster_spec:
            hint = nearest(self.job_name, self.cluster_spec)
            refuse(f"the cluster has no job {self.job_name!r}; {hint}", "job_name")
        tasks = len(self.cluster_spec[self.job_name])
        if self.task_idx is None and tasks > 1:
            refuse(f"is required, since job {self.job_name} has {tasks} tasks", "task_idx")
        if (self.task_idx or 0) >= tasks:
            refuse(f"must be below {tasks}, the number of tasks in job {self.job_name}", "task_idx")
        return self

    @property
    def address(self) -> str:
        return self.cluster_spec[self.job_name][self.task_idx or 0]

    def tf_config(self) -> str:
        """The value of `TF_CONFIG` for this task."""
        task = {"type": self.job_name, "index": self.task_idx or 0}
        layer = {"rpc_layer": self.proto} if self.proto else {}
        return json.dumps({"cluster": self.cluster_spec.as_dict(), "task": task, **layer})

    def start(self) -> Any:
        """Start a `tf.distribute.Server` and return it. It runs until the process ends."""
        return start_server(self.tf_config())
