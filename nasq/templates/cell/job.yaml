# NAS-Bench-201's space: one of five operations on each of a cell's six edges.
# The counts are small, so that it ends in minutes on a CPU. Raise them for a real search.
name: cell
# data: {images: /data/flowers}  # FOLDER of data.py, which is then sent to the workers
metric: {name: val_accuracy, goal: maximize}
objectives:
  - {name: parameters, goal: minimize}
  - {name: latency_ms, goal: minimize}
space:
  channels: [8]  # of the first stage; the paper has 16. List several to search the size too
  cells: [1]  # in each stage; the paper has 5
  edges:
    e01: &operations [none, skip_connect, nor_conv_1x1, nor_conv_3x3, avg_pool_3x3]
    e02: *operations
    e12: *operations
    e03: *operations
    e13: *operations
    e23: *operations
measure:  # times each architecture, with no other trial on the machine
  job:
    tool: tensorflow
    function: "train:measure"
    # labels: [device]  # on a worker that was started with `--label device`
    # gpus: 1
search:
  # A long search usually needs less training in one stage, where weak trials are suspended and stopped.
  # For that, give these trials the args of `train`, delete `train`, and remove the next `#`. Keep `train`
  # if it needs other machines, or if a very small `share` of the images ranks well (`nasq pilot` tells).
  # early_stopping: {max_step: 8}  # the number of epochs
  max_trial_count: 8
  max_parallel_trial_count: 2
  job:
    tool: tensorflow
    function: "train:train"
    args: {epochs: 3, share: 0.5, batch: 32, lr: 0.01}  # `share` of the training images
    # gpus: 1
train:
  frequency: 8
  max_parallel_trial_count: 2
  job:
    tool: tensorflow
    function: "train:train"
    args: {epochs: 8, share: 1, batch: 32, lr: 0.01}
    # gpus: 1
