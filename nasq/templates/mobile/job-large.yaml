# MnasNet's space as Vertex AI NAS has it, with MobileNetV2 as one of its points. It needs GPUs, and images
# of 96 pixels or more: set SIZE in data.py.
name: mobile-large
# data: {images: /data/flowers}  # FOLDER of data.py, which is then sent to the workers
metric: {name: val_accuracy, goal: maximize}
objectives:
  - {name: parameters, goal: minimize}
  - {name: latency_ms, goal: minimize}
space:
  stem: {filters: [32], stride: [2]}
  head: [1280]
  blocks:
    b1:
      stride: [1]
      repeats: [1, 2]
      filters: [12, 16, 20]
      <<: &layer
        op: [conv, mbconv]
        expansion: [1, 3, 6]
        kernel: [3, 5]
        squeeze: [0, 0.25]  # squeeze-and-excitation, as a share of the layer's inputs
    b2:
      stride: [2]
      repeats: [1, 2, 3]
      filters: [18, 24, 30]
      <<: *layer
    b3:
      stride: [2]
      repeats: [2, 3, 4]
      filters: [24, 32, 40]
      <<: *layer
    b4:
      stride: [2]
      repeats: [3, 4, 5]
      filters: [48, 64, 80]
      <<: *layer
    b5:
      stride: [1]
      repeats: [2, 3, 4]
      filters: [72, 96, 120]
      <<: *layer
    b6:
      stride: [2]
      repeats: [2, 3, 4]
      filters: [120, 160, 200]
      <<: *layer
    b7:
      stride: [1]
      repeats: [1, 2]
      filters: [240, 320, 400]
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
  # early_stopping: {max_step: 50}  # the number of epochs
  max_trial_count: 200
  max_parallel_trial_count: 8
  job:
    tool: tensorflow
    function: "train:train"
    args: {epochs: 5, share: 0.5, batch: 64, lr: 0.002}  # `share` of the training images
    gpus: 1
train:
  frequency: 50
  max_parallel_trial_count: 4
  job:
    tool: tensorflow
    function: "train:train"
    args: {epochs: 50, share: 1, batch: 64, lr: 0.002}
    gpus: 1
