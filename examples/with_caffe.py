"""pycaffe: `with_caffe.py WIDTH LR STEPS`. On Python 3.6, it prints its metric."""

import os
import sys
from pathlib import Path

import caffe
import rings
from caffe import layers

width, lr, steps = int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
net, filler = caffe.NetSpec(), {"type": "xavier"}
net.point, net.label = layers.Input(shape=[{"dim": [64, 2]}, {"dim": [64]}], ntop=2)
net.hidden = layers.ReLU(layers.InnerProduct(net.point, num_output=width, weight_filler=filler))
net.scores = layers.InnerProduct(net.hidden, num_output=2, weight_filler=filler)
net.loss = layers.SoftmaxWithLoss(net.scores, net.label)

os.chdir(os.environ["NASQ_OUTPUT_DIR"])
Path("net.prototxt").write_text(str(net.to_proto()))
Path("solver.prototxt").write_text(
    f'net: "net.prototxt" type: "Adam" base_lr: {lr} momentum: 0.9 lr_policy: "fixed"'
)
solver = caffe.get_solver("solver.prototxt")
blobs = solver.net.blobs


def feed(x, y):
    for name, values in (("point", x), ("label", y)):
        blobs[name].reshape(*values.shape)
        blobs[name].data[...] = values


for batch in rings.batches(steps):
    feed(*batch)
    solver.step(1)
solver.net.save("model.caffemodel")
feed(*rings.held_out())
solver.net.forward()
rings.print_summary(1, [blob.data for layer in solver.net.params.values() for blob in layer])
print(f"accuracy={rings.accuracy(blobs['scores'].data)}")
