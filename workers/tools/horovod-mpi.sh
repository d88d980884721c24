# Horovod as conda-forge builds it: for CPUs, with MPICH and without Gloo, on TensorFlow 2.15.
. "$(dirname "$0")/common.sh"
conda_create python=3.9 'horovod=0.28.1=cpu*' 'tensorflow=2.15.*=cpu*'
