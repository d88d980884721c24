# TensorFlow. For GPUs, run it with TENSORFLOW='tensorflow[and-cuda]'.
. "$(dirname "$0")/common.sh"
venv
pip_install "${TENSORFLOW:-tensorflow}"
