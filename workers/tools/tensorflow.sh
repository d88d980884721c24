# TensorFlow 2.21. For GPUs, run it with TENSORFLOW='tensorflow[and-cuda]'.
. "$(dirname "$0")/common.sh"
venv
install_tensorflow
