"""Decide which variables a container gets, and hand them to its runtime. Does no I/O.

No value may stand in a command line, where every user could read it, or steer the runtime's client.
"""

import re
from collections.abc import Mapping

from nasq.launchers.flags import UnsendableError

_PORTABLE = re.compile(
    r"(NCCL|GLOO|HOROVOD|AZ_BATCHAI)_\w+|\w+_NUM_(INTRAOP_|INTEROP_)?THREADS|TZ|(?i:(https?|all|no)_proxy)"
)
_STEERS_CLIENT = re.compile(
    r"_?(DOCKER|CONTAINERS?|PODMAN|BUILDAH|REGISTRY_AUTH|STORAGE|XDG|DBUS|LD|SSL_CERT)_\w*|PYTHON\w*"
    r"|GO(DEBUG|GC|MAXPROCS|MEMLIMIT)|SSH_(ASKPASS|AUTH_SOCK)|(GCONV_)?PATH|HOME|TMPDIR|(?i:\w+_proxy)"
)
_FITS_IN_FILE = re.compile(r"[\w.-]+=[^\r\n\ud800-\udfff]{0,8000}", re.ASCII)
"""What an `--env-file` can hold: one line of UTF-8, well below its limit of 64 kB."""
_ADDS_TO_APPTAINER = re.compile(r"(APPTAINER|SINGULARITY)(ENV_.*|_(BIND|BINDPATH|MOUNT|NV|NVCCLI|ROCM))")

WITHOUT_CMA = {
    "MPIR_CVAR_CH4_CMA_ENABLE": "0",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_smsc": "^cma",
    "UCX_POSIX_USE_PROC_LINK": "n",
    "UCX_TLS": "^cma",
}
"""Keeps MPI's ranks from reading each other's memory directly, which a container may not do."""


def portable(worker_env: Mapping[str, str]) -> dict[str, str]:
    """Return those of a worker's variables that mean the same in any image."""
    return {name: value for name, value in worker_env.items() if _PORTABLE.fullmatch(name)}


def gpu_variables(runtime: str, devices: list[str]) -> dict[str, str]:
    """Return the variables that keep a container to these GPUs, which are named as on the host.

    Docker and Podman show only those, so indexes count from 0 again. UUIDs stay, and MIG instances have one.
    """
    inside = devices
    if runtime != "apptainer":
        indexes = sorted(filter(str.isdecimal, devices), key=int)
        inside = [str(indexes.index(each)) if each in indexes else each for each in devices]
    # NVIDIA's images say `all`, which its runtime would obey. Podman's devices come through CDI instead.
    for_nvidia = "void"
    if devices and runtime != "podman":
        for_nvidia = ",".join(devices)
    visible = ",".join(inside)
    return {"CUDA_VISIBLE_DEVICES": visible, "NASQ_GPUS": visible, "NVIDIA_VISIBLE_DEVICES": for_nvidia}


def for_engine(variables: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Return the text of an `--env-file`, and the variables that Docker or Podman must take from their own.

    Raises:
        UnsendableError: A variable can go neither way.
    """
    lines, by_name = [], {}
    for name, value in variables.items():
        if _FITS_IN_FILE.fullmatch(f"{name}={value}"):
            lines.append(f"{name}={value}\n")
        elif _STEERS_CLIENT.fullmatch(name) or "*" in name:  # Podman would pass all that match
            raise UnsendableError(f"in a container, the variable {name} must be one short line of text")
        else:
            by_name[name] = value
    return "".join(lines), by_name


def for_apptainer(variables: Mapping[str, str], worker_env: Mapping[str, str]) -> dict[str, str]:
    """Return the environment in which Apptainer passes exactly `variables` on. It sets HOME itself."""
    own = {name: value for name, value in worker_env.items() if not _ADDS_TO_APPTAINER.fullmatch(name)}
    return own | {f"APPTAINERENV_{name}": value for name, value in variables.items() if name != "HOME"}
