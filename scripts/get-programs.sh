#!/bin/sh
# Install the programs that tests run beside Redis, from conda-forge: get-programs.sh FOLDER
set -eu
for conda in micromamba mamba conda; do
  command -v "$conda" >/dev/null || continue
  exec "$conda" create --quiet --yes --prefix "$PWD/$1" --override-channels --channel conda-forge \
    seaweedfs=4.18 docker-compose >/dev/null
done
echo "Found no micromamba, mamba or conda. Tests skip unless weed and docker compose are on PATH." >&2
mkdir -p "$1"
