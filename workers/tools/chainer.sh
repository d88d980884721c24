# Chainer, with ChainerMN over MPICH. It needs Python 3.11 or older, NumPy 1 and an old setuptools.
. "$(dirname "$0")/common.sh"
venv
pip_install 'setuptools<65' wheel 'numpy<1.24' mpich mpi4py
pip_install --no-build-isolation chainer==7.8.1
