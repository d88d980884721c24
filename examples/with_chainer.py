"""ChainerMN over MPI."""

import chainer
import chainermn
import rings
from chainer import functions, links


def train(trial):
    world = chainermn.create_communicator("naive")
    model = chainer.Sequential(links.Linear(2, trial.params["width"]), functions.relu, links.Linear(2))
    model(rings.held_out()[0])  # gives the last layer its size
    optimizer = chainermn.create_multi_node_optimizer(chainer.optimizers.Adam(trial.params["lr"]), world)
    optimizer.setup(model)
    for x, y in rings.batches(trial.args["steps"]):
        optimizer.update(lambda x, y: functions.softmax_cross_entropy(model(x), y), x, y)
    rings.print_summary(world.size, [weight.array for weight in model.params()])
    if world.rank == 0:
        chainer.serializers.save_npz(trial.output_dir / "model.npz", model)
    return rings.accuracy(model(rings.held_out()[0]).array)
