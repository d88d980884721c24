# CNTK 2.7 on Python 3.6.
. "$(dirname "$0")/common.sh"
conda_create python=3.6 pip openmpi=3.1
pip_install cntk==2.7.post2
# It was built against Open MPI 1.10, which is no longer on offer. These links go where it looks first.
libs=$prefix/lib/python3.6/site-packages/cntk/libs
ln -sf "$prefix/lib/libmpi.so.40" "$libs/libmpi.so.12"
ln -sf "$prefix/lib/libmpi_cxx.so.40" "$libs/libmpi_cxx.so.1"
ln -sf "$prefix/lib/libpython3.6m.so.1.0" "$libs/"
