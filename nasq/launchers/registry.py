"""Find the installed launchers: nasq's own, and those in the `nasq.launchers` entry point group."""

import logging
from functools import cache
from importlib.metadata import entry_points

from nasq.launchers.base import Launcher
from nasq.launchers.custom import Custom
from nasq.launchers.horovod import Horovod
from nasq.launchers.legacy import Caffe, Caffe2, Chainer, Cntk
from nasq.launchers.mpi import Mpi
from nasq.launchers.tensorflow import TensorFlow
from nasq.spec.tools import ToolType

log = logging.getLogger(__name__)


@cache
def launchers() -> dict[ToolType, Launcher]:
    """Return the launcher for each tool, including those from plugins.

    A plugin's entry point that cannot be loaded is logged and skipped.
    """
    built_in = (Caffe, Caffe2, Chainer, Cntk, Custom, Horovod, Mpi, TensorFlow)
    found: dict[ToolType, Launcher] = {ToolType(launcher.__name__): launcher() for launcher in built_in}
    for entry in entry_points(group="nasq.launchers"):
        try:
            launcher = entry.load()()
            if not isinstance(launcher, Launcher):
                raise TypeError("it is not a subclass of nasq.launchers.Launcher")
            found[ToolType(entry.name)] = launcher
        except Exception as error:  # another package's fault must not stop the other tools
            log.warning("The launcher %s (%s) cannot be loaded: %s", entry.name, entry.value, error)
    return found
