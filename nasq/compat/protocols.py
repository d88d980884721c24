"""The trial protocols, by their names in the `protocol` field of a job file.

A protocol is the convention by which a program receives its parameters and reports its metrics. That of
Optuna changes nothing about the command: `nasq/runtime/optuna_trial.py` adapts the function.
"""

from nasq.compat.batchai.trial import BatchAi
from nasq.compat.vertex.trial import Vertex
from nasq.launchers.protocol import TrialProtocol

PROTOCOLS: dict[str, type[TrialProtocol]] = {
    "nasq": TrialProtocol,
    "optuna": TrialProtocol,
    "vertex": Vertex,
    "batchai": BatchAi,
}
