# A smaller form of MnasNet's space, for images of about 32 pixels. job-large.yaml has the whole space.
# The counts are small, so that it ends in minutes on a CPU. Raise them for a real search.
name: mobile
# data: {images: /data/flowers}  # FOLDER of data.py, which is then sent to the workers
metric: {name: val_accuracy, goal: maximize}
objectives:
  - {name: parameters, goal: minimize}
  - {name: latency_ms, goal: minimize}
space:
  stem: {filters: [16], stride: [1]}
  head: [0, 64, 128]
  max_pool: [false, true]
  pooling: [average, depthwise, flatten]
  blocks:
    b1:
      stride: [2]
      repeats: [1, 2]
      filters: [12, 16, 20]
      <<: &layer
        op: [conv, mbconv, bsconv]
        expansion: [1, 3, 6]
        kernel: [3, 5]
        squeeze: [0, 0.25]  # squeeze-and-excitation, as a share of the layer's inputs
    b2:
      stride: [2]
      repeats: [1, 2]
      filters: [18, 24, 30]
      <<: *layer
    b3:
      stride: [2]
      repeats: [1, 2]
      filters: [24, 32, 40]
      <<: *layer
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
