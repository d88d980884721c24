#!/bin/sh
# Make a virtual environment, unless it is there: make-venv.sh PYTHON FOLDER
set -eu
python=$1 venv=$2

"$venv/bin/python" -m pip --version >/dev/null 2>&1 && exit
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
  echo "nasq needs Python 3.11 or newer. Name one with: make PYTHON=python3.11 ..." >&2
  exit 1
fi
# Debian and Ubuntu ship this part of Python separately.
if ! "$python" -c 'import ensurepip' 2>/dev/null && command -v apt-get >/dev/null; then
  sh "$(dirname "$0")/apt-install.sh" "$("$python" -c 'import sys; print("python3.%d-venv" % sys.version_info[1])')"
fi
"$python" -m venv "$venv"
