# Caffe2, as part of PyTorch 1.10.
. "$(dirname "$0")/common.sh"
conda_create python=3.9 'pytorch=1.10.2=cpu*' 'numpy<1.24' 'protobuf<3.21' future six
