# PyTorch. TORCH names another release or build.
. "$(dirname "$0")/common.sh"
venv
pip_install "${TORCH:-torch==2.13.0}" numpy
