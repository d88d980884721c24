"""Data-parallel training with no framework: rank 0 adds up the gradients, over plain sockets."""

import socket
import time

import numpy as np
import numpy_net


def connect(trial):
    """Rank 0 gets a stream to each other rank, and those get one to rank 0."""
    host, port = trial.peers[0].split(":")
    if trial.rank == 0:
        with socket.create_server((host, int(port))) as server:
            return [server.accept()[0].makefile("rwb") for _ in trial.peers[1:]]
    while True:
        try:
            return [socket.create_connection((host, int(port))).makefile("rwb")]
        except ConnectionRefusedError:  # rank 0 is still starting; if it fails, nasq stops this rank
            time.sleep(0.05)


def train(trial):
    streams = connect(trial)

    def send(array):
        for stream in streams:
            stream.write(array.tobytes())
            stream.flush()
        return array

    def receive(like):
        return sum(np.frombuffer(stream.read(like.nbytes)).reshape(like.shape) for stream in streams)

    def total(array):
        return receive(send(array)) if trial.rank else send(array + receive(array))

    return numpy_net.fit(trial, trial.world_size, total)
