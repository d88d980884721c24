"""The protocols, by the names that a job gives them."""

from nasq.compat.batchai_trial import BatchAi
from nasq.compat.protocol import Protocol
from nasq.compat.vertex_trial import Vertex

PROTOCOLS: dict[str, type[Protocol]] = {"nasq": Protocol, "vertex": Vertex, "batchai": BatchAi}
