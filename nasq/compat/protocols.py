"""The trial protocols, by their names in the `protocol` field of a job file."""

from nasq.compat.batchai.trial import BatchAi
from nasq.compat.vertex.trial import Vertex
from nasq.launchers.protocol import Protocol

PROTOCOLS: dict[str, type[Protocol]] = {"nasq": Protocol, "vertex": Vertex, "batchai": BatchAi}
