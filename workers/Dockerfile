# The images of workers, the coordinator, the dashboard and Flower. Build them from the repository's root.
# Libraries come before nasq's own code, so that a change to either rebuilds little.
FROM python:3.11.13-slim-bookworm AS libraries
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/constraints.txt
COPY constraints.txt /src/
RUN pip install tensorflow scikit-learn mpich mpi4py
# Install your own libraries here.

FROM libraries AS cpu
COPY pyproject.toml README.md /src/
COPY nasq /src/nasq
RUN pip install /src
ENV HOME=/tmp NASQ_HOME=/tmp/nasq NASQ_HEARTBEAT_FILE=/tmp/heartbeat
WORKDIR /tmp
USER 65534:65534
ENTRYPOINT ["nasq"]
CMD ["worker"]

# Horovod has to be compiled, and this image has the compiler. Its Gloo build needs no CUDA.
FROM python:3.11.13-bookworm AS horovod-build
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/constraints.txt
COPY constraints.txt workers/tools/common.sh workers/tools/horovod.sh /src/
RUN sh /src/horovod.sh /venv \
    && /venv/bin/pip install --no-deps --target /built cloudpickle pyyaml \
    && cp -r /venv/lib/python3.11/site-packages/horovod* /venv/lib/python3.11/site-packages/tf_keras* /built

FROM cpu AS horovod
COPY --from=horovod-build /built /usr/local/lib/python3.11/site-packages

FROM cpu AS gpu
USER root
RUN pip install 'tensorflow[and-cuda]'
USER 65534:65534

FROM gpu AS horovod-gpu
COPY --from=horovod-build /built /usr/local/lib/python3.11/site-packages

# A build that names no target gives the last stage.
FROM cpu
