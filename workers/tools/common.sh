# Shared by the recipes. Each takes one argument, a folder, and leaves an interpreter at FOLDER/bin/python.
set -eu
[ $# = 1 ] || { echo "usage: sh $0 FOLDER" >&2; exit 2; }
mkdir -p "$(dirname "$1")"
prefix=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
python=$prefix/bin/python

# A virtual environment, unless FOLDER is one already.
venv() { [ -x "$python" ] || "${PYTHON:-python3}" -m venv "$prefix"; }

pip_install() { "$python" -m pip install --quiet --disable-pip-version-check "$@"; }

conda_create() {
  for conda in micromamba mamba conda; do
    command -v "$conda" >/dev/null || continue
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" >/dev/null
    return
  done
  echo "$0 needs micromamba, mamba or conda" >&2
  exit 1
}
