name: fashion-mnist
metric: {name: val_accuracy, goal: maximize}
constraints:
  - {metric: parameters, max: 20000}
space:
  lr: {type: float, low: 1e-3, high: 2e-2, log: true}
  dropout: {type: float, low: 0, high: 0.4, step: 0.1}
  normalize: [false, true]
  blocks:
    type: repeat
    min: 2
    max: 4
    of:
      filters: [8, 12, 16, 24, 32]
      kernel: [3, 5]
      pool: [false, true]
  head:
    type: branch
    options:
      linear: {}
      average: {}
      dense: {units: [16, 32, 64]}
search:
  max_trial_count: 60
  max_parallel_trial_count: 2
  early_stopping: {first_step: 1, factor: 3}
  job:
    tool: tensorflow
    function: "model:train"
    args: {images: 12000, epochs: 6}
    env: &one_thread {KERAS_BACKEND: tensorflow, OMP_NUM_THREADS: 1, TF_NUM_INTRAOP_THREADS: 1, TF_NUM_INTEROP_THREADS: 1}
train:
  frequency: 60
  max_parallel_trial_count: 4
  job:
    tool: tensorflow
    function: "model:train"
    args: {images: 55000, epochs: 10}
    env: *one_thread
