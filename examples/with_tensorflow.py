"""Keras 3 in one process, on a multi-worker cluster, and with parameter servers.

Keras 3's `fit` fails under both strategies, so those use a loop of their own.
"""

import keras
import rings
import tensorflow as tf


def build(trial):
    hidden = keras.layers.Dense(trial.params["width"], activation="relu")
    model = keras.Sequential([keras.Input((2,)), hidden, keras.layers.Dense(2)])
    optimizer = keras.optimizers.Adam(trial.params["lr"])
    optimizer.build(model.trainable_variables)
    return model, optimizer


def gradients(model, x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
    return tape.gradient(loss, model.trainable_variables)


def finish(trial, model, world_size):
    """Copy the weights out of the strategy. Ranks share the output folder, so only one saves."""
    plain, _ = build(trial)
    plain.set_weights(model.get_weights())
    rings.print_summary(world_size, plain.get_weights())
    if trial.rank == 0:
        plain.save(trial.output_dir / "model.keras")
    return rings.accuracy(plain(rings.held_out()[0]))


def alone(trial):
    model, optimizer = build(trial)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(*rings.points(64 * trial.args["steps"], 0), batch_size=64, verbose=0)
    return finish(trial, model, 1)


def multi_worker(trial):
    strategy = tf.distribute.MultiWorkerMirroredStrategy()  # it reads the TF_CONFIG that nasq sets
    with strategy.scope():
        model, optimizer = build(trial)

    @tf.function
    def step(x, y):
        strategy.run(lambda: optimizer.apply(gradients(model, x, y)))

    for x, y in rings.batches(trial.args["steps"]):
        step(x, y)
    return finish(trial, model, strategy.num_replicas_in_sync)


def chief(trial):
    """Only this runs your code. nasq runs the worker and parameter servers."""
    cluster = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    strategy = tf.distribute.ParameterServerStrategy(cluster)
    with strategy.scope():
        model, optimizer = build(trial)
        steps = tf.Variable(0)

    @tf.function
    def step(x, y):
        strategy.run(lambda: optimizer.apply(gradients(model, x, y)))
        steps.assign_add(1)

    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    for x, y in rings.batches(trial.args["steps"]):
        coordinator.schedule(step, (tf.constant(x), tf.constant(y)))
    coordinator.join()
    print(f"The workers made {steps.numpy()} steps on {steps.device}")
    return finish(trial, model, cluster.cluster_spec().num_tasks("worker"))
