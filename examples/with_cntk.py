"""Data-parallel CNTK: `with_cntk.py WIDTH LR STEPS`. On Python 3.6, it prints its metric."""

import os
import sys

import cntk
import numpy as np
import rings
from cntk.train import distributed

width, lr, steps = int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
point, label = cntk.input_variable(2), cntk.input_variable(2)
model = cntk.layers.Dense(2)(cntk.layers.Dense(width, activation=cntk.relu)(point))
rate = cntk.learning_parameter_schedule_per_sample(lr / 4)
learner = distributed.data_parallel_distributed_learner(cntk.momentum_sgd(model.parameters, rate, 0.9))
trainer = cntk.Trainer(model, (cntk.cross_entropy_with_softmax(model, label), None), [learner])
for x, y in rings.batches(steps):
    trainer.train_minibatch({point: x, label: np.eye(2, dtype="float32")[y]})
rings.print_summary(distributed.Communicator.num_workers(), [weight.value for weight in model.parameters])
print(f"accuracy={rings.accuracy(model.eval(rings.held_out()[0]))}")
if rings.RANK == 0:
    model.save(os.environ["NASQ_OUTPUT_DIR"] + "/model.cntk")
distributed.Communicator.finalize()
