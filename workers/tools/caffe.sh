# Caffe 1.0 on Python 3.6, with the `caffe` program.
. "$(dirname "$0")/common.sh"
conda_create python=3.6 caffe=1.0
# The package links OpenCV 4.2, and only 4.5 can be installed with it. Layers that read images are untested.
for library in core imgproc imgcodecs; do
  ln -sf "libopencv_$library.so.4.5" "$prefix/lib/libopencv_$library.so.4.2"
done
