#!/bin/sh
# Make a virtual environment that TensorFlow installs in, unless it is there: make-venv.sh PYTHON FOLDER
set -eu
wanted=$1 venv=$2

# Print why the TensorFlow of constraints.txt has no wheel for an interpreter, or nothing if it has one.
unsupported() {
  "$1" -c '
import platform, sys, sysconfig
system, machine = platform.system(), platform.machine()
if platform.python_implementation() != "CPython" or not (3, 11) <= sys.version_info[:2] <= (3, 13):
    print("is %s %s" % (platform.python_implementation(), platform.python_version()))
elif sysconfig.get_config_var("Py_GIL_DISABLED"):
    print("is a free-threaded build")
elif (system, machine) not in [("Linux", "x86_64"), ("Linux", "aarch64"), ("Darwin", "arm64")]:
    print("is for %s on %s" % (system.replace("Darwin", "macOS"), machine))
elif system == "Linux" and (sys.maxsize < 2**32 or platform.libc_ver()[0] != "glibc"):
    print("is not for 64-bit glibc")
' 2>/dev/null || echo "cannot be run"
}

needs="The demo and the tests use TensorFlow, which needs Python 3.11, 3.12 or 3.13, on Linux or a Mac with Apple silicon."

if "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
  cause=$(unsupported "$venv/bin/python")
  [ -n "$cause" ] || exit 0
  if "$venv/bin/python" -m pip freeze | grep -q .; then
    echo "$venv/bin/python $cause. $needs" >&2
    echo "$venv holds installed packages. Remove it, or name another folder with: make VENV=FOLDER ..." >&2
    exit 1
  fi
  [ ! -f "$venv/pyvenv.cfg" ] || rm -rf "$venv"
fi

python= cause=$(unsupported "$wanted")
for candidate in "$wanted" python3.13 python3.12 python3.11 python3 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.1[123].*/bin/python; do
  if [ -z "$(unsupported "$candidate")" ]; then
    python=$candidate
    break
  fi
done
if [ -z "$python" ]; then
  echo "$wanted $cause. $needs" >&2
  echo "Install one, and name it if it is not on PATH: make PYTHON=/path/to/python3.13 ..." >&2
  echo "nasq itself needs no TensorFlow: on Python 3.11 or newer, install it with: pip install ." >&2
  exit 1
fi
[ -z "$cause" ] || echo "Using $python, since $wanted $cause, for which TensorFlow has no wheel"

# Debian and Ubuntu ship this part of Python separately.
if ! "$python" -c 'import ensurepip' 2>/dev/null && command -v apt-get >/dev/null; then
  sh "$(dirname "$0")/apt-install.sh" "$("$python" -c 'import sys; print("python3.%d-venv" % sys.version_info[1])')"
fi
# What is left of an environment whose Python is gone would keep its dead links.
[ ! -f "$venv/pyvenv.cfg" ] || rm -f "$venv"/bin/python*
[ -e "$venv" ] || trap 'rm -rf "$venv"' EXIT
"$python" -m venv "$venv"
trap - EXIT
