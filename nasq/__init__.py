"""Two-stage neural architecture search on Celery and Redis.

The public names are imported on first use, so that a trial can import this package under Python 3.8 with
nothing but the standard library.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"

_MODULES = {
    "Client": "nasq.client.client",
    "InputError": "nasq.errors",
    "Job": "nasq.client.job",
    "MeasureTrialSpec": "nasq.spec.stage_settings",
    "NasJobSpec": "nasq.spec.job",
    "NasqError": "nasq.errors",
    "SearchTrialSpec": "nasq.spec.stage_settings",
    "TensorFlowClusterSpec": "nasq.spec.tensorflow",
    "TensorFlowServer": "nasq.spec.tensorflow",
    "ToolType": "nasq.spec.tools",
    "TrainTrialSpec": "nasq.spec.stage_settings",
    "Trial": "nasq.runtime.trial",
    "TrialJobSpec": "nasq.spec.trial",
    "UnreachableError": "nasq.errors",
    "current_trial": "nasq.runtime.trial",
    "import_job": "nasq.compat.importing",
    "local": "nasq.embedded.fleet",
}

if TYPE_CHECKING:
    from nasq.client.client import Client as Client
    from nasq.client.job import Job as Job
    from nasq.compat.importing import import_job as import_job
    from nasq.embedded.fleet import local as local
    from nasq.errors import InputError as InputError
    from nasq.errors import NasqError as NasqError
    from nasq.errors import UnreachableError as UnreachableError
    from nasq.runtime.trial import Trial as Trial
    from nasq.runtime.trial import current_trial as current_trial
    from nasq.spec.job import NasJobSpec as NasJobSpec
    from nasq.spec.stage_settings import MeasureTrialSpec as MeasureTrialSpec
    from nasq.spec.stage_settings import SearchTrialSpec as SearchTrialSpec
    from nasq.spec.stage_settings import TrainTrialSpec as TrainTrialSpec
    from nasq.spec.tensorflow import TensorFlowClusterSpec as TensorFlowClusterSpec
    from nasq.spec.tensorflow import TensorFlowServer as TensorFlowServer
    from nasq.spec.tools import ToolType as ToolType
    from nasq.spec.trial import TrialJobSpec as TrialJobSpec
else:
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name in ("keras", "lightning", "torch", "transformers"):
            return import_module(f"nasq.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module 'nasq' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return __all__
