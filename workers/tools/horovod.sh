# Horovod with Gloo on TensorFlow 2.21, built from source in a few minutes. It needs g++ and make.
# Horovod's own build variables pass through, such as HOROVOD_GPU_OPERATIONS=NCCL.
# QUICK=1 builds without optimisation, which is enough for tests.
. "$(dirname "$0")/common.sh"
venv
install_tensorflow
pip_install 'cmake<4' 'setuptools<80' packaging wheel
pip_install --no-deps 'tf-keras==2.21.*'

build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
cd "$build"
export PATH="$prefix/bin:$PATH"
"$python" -m pip download --quiet --disable-pip-version-check --no-deps --no-build-isolation \
  --no-binary horovod horovod==0.28.1
tar -xf horovod-0.28.1.tar.gz --strip-components=1

# The XLA operations include a header that TensorFlow no longer ships.
: > horovod/tensorflow/xla_mpi_ops.cc
# Horovod's second Gloo context would ignore the chosen interface, and use the address of the host's name.
sed -i.old '282s/= gloo_iface_/= global_context.gloo_iface_/' horovod/common/gloo/gloo_context.cc

# Without a target, Gloo is built a second time for frameworks that are not here.
sed -i.old "s/\['--config', config\]/['--config', config, '--target', 'tensorflow']/" setup.py

if [ -n "${QUICK:-}" ]; then
  echo 'set_target_properties(${TF_TARGET_LIB} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 20)' \
    >> horovod/tensorflow/CMakeLists.txt
  printf '#!/bin/sh\nexec %s "$@" -O0 -g0 -w\n' "${CXX:-g++}" > cxx
  chmod +x cxx
  export CXX="$build/cxx"
fi
export HOROVOD_WITH_TENSORFLOW=1 HOROVOD_WITH_GLOO=1 MAKEFLAGS="-j$(getconf _NPROCESSORS_ONLN)"
export HOROVOD_WITHOUT_MPI=1 HOROVOD_WITHOUT_PYTORCH=1 HOROVOD_WITHOUT_MXNET=1
pip_install --no-build-isolation .
