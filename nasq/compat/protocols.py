"""The trial protocols, by their names in the `protocol` field of a job file.

A protocol is the convention by which a program receives its parameters and reports its metrics.
"""

from nasq.compat.batchai.trial import BatchAi
from nasq.compat.vertex.trial import Vertex
from nasq.launchers.protocol import Protocol

PROTOCOLS: dict[str, type[Protocol]] = {"nasq": Protocol, "vertex": Vertex, "batchai": BatchAi}
