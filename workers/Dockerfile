# The image of the worker, the coordinator and Flower. Build it from the repository's root.
FROM python:3.11-slim

COPY pyproject.toml constraints.txt README.md /src/
COPY nasq /src/nasq
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[demo]' && rm -r /src

# Compose runs this as the host's user, who has no home folder in here.
ENV HOME=/tmp NASQ_HOME=/tmp/nasq
WORKDIR /tmp
USER 65534:65534
ENTRYPOINT ["nasq"]
CMD ["worker"]
