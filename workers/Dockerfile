# The images of workers, the coordinator, the dashboard and Flower. Build them from the repository's root.
# All libraries come before nasq's own code, so that a change to nasq installs none of them again.
FROM python:3.11.16-slim-bookworm AS libraries
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/constraints.txt
# The base image has no bytecode, and a worker's user cannot write any, so every process would compile it.
RUN python -m compileall -q -x '/(site-packages|tests?)/' /usr/local/lib/python3.11
# For a job's requirements that come from git or as source, and for torch.compile.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ git && rm -rf /var/lib/apt/lists/*
COPY constraints.txt /src/
RUN pip install scikit-learn mpich mpi4py
# Install your own libraries here.
ENV HOME=/tmp NASQ_HOME=/tmp/nasq NASQ_HEARTBEAT_FILE=/tmp/heartbeat
# A volume takes its mode from the folder that it is mounted on, and the services do not run as root.
RUN install -d -m 1777 /tmp/nasq /tmp/nasq/backups
WORKDIR /tmp
ENTRYPOINT ["nasq"]
CMD ["worker"]

FROM libraries AS tensorflow
RUN HOME=/root pip install tensorflow

FROM tensorflow AS cpu
COPY pyproject.toml README.md /src/
COPY nasq /src/nasq
RUN HOME=/root pip install /src
USER 65534:65534

# Horovod has to be compiled, and this image has the compiler. Its Gloo build needs no CUDA.
FROM python:3.11.16-bookworm AS horovod-build
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/constraints.txt
COPY constraints.txt workers/tools/common.sh workers/tools/cuda-constraints.txt nasq/runtime/link_cusolver.py workers/tools/horovod.sh /src/
RUN sh /src/horovod.sh /venv \
    && /venv/bin/pip install --no-deps --target /built cloudpickle pyyaml \
    && cp -r /venv/lib/python3.11/site-packages/horovod* /venv/lib/python3.11/site-packages/tf_keras* /built

FROM cpu AS horovod
COPY --from=horovod-build /built /usr/local/lib/python3.11/site-packages

FROM tensorflow AS cuda
COPY workers/tools/common.sh workers/tools/cuda-constraints.txt nasq/runtime/link_cusolver.py workers/tools/tensorflow.sh /src/
RUN HOME=/root TENSORFLOW='tensorflow[and-cuda]' sh /src/tensorflow.sh /usr/local
# Which of the host's driver libraries NVIDIA's container toolkit mounts. Older releases default to NVML alone.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM cuda AS gpu
COPY pyproject.toml README.md /src/
COPY nasq /src/nasq
RUN HOME=/root pip install /src
USER 65534:65534

FROM gpu AS horovod-gpu
COPY --from=horovod-build /built /usr/local/lib/python3.11/site-packages

# PyTorch's default build brings its own CUDA libraries, so one image serves CPUs and GPUs.
FROM libraries AS pytorch
# For another release or build; see the recipe. PyTorch's own indexes may lack what constraints.txt pins.
ARG TORCH
ARG TORCH_INDEX
COPY workers/tools/common.sh workers/tools/pytorch.sh /src/
RUN HOME=/root env -u PIP_CONSTRAINT sh /src/pytorch.sh /usr/local
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY pyproject.toml README.md /src/
COPY nasq /src/nasq
RUN HOME=/root pip install /src
USER 65534:65534

# A build that names no target gives the last stage.
FROM cpu
