"""The launchers of this installation: nasq's own, and those of the `nasq.launchers` entry point."""

import logging
from functools import cache
from importlib.metadata import entry_points

from nasq.launchers.custom import Custom
from nasq.launchers.launcher import Launcher
from nasq.launchers.tensorflow import TensorFlow
from nasq.spec.tools import ToolType

log = logging.getLogger(__name__)


@cache
def launchers() -> dict[ToolType, Launcher]:
    found: dict[ToolType, Launcher] = {ToolType.CUSTOM: Custom(), ToolType.TENSORFLOW: TensorFlow()}
    for entry in entry_points(group="nasq.launchers"):
        try:
            found[ToolType(entry.name)] = entry.load()()
        except Exception as error:  # another package's fault must not stop the other tools
            log.warning("The launcher %s (%s) cannot be loaded: %s", entry.name, entry.value, error)
    return found
