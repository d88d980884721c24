"""Caffe2. Its ranks meet by their own means, as a custom trial's do."""

from nasq.launchers.custom import Custom


class Caffe2(Custom):
    modules = ("caffe2.python.core",)
