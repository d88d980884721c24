name: digits
metric: {name: accuracy, goal: maximize}
algorithm: random  # 8 trials are too few to learn from; remove this line for a longer search
space:
  activation: [relu, gelu]
  lr: {type: float, low: 2e-3, high: 2e-2, log: true}
  head: {type: int, low: 32, high: 128, step: 32}
  blocks:
    type: repeat
    min: 1
    max: 3
    of:
      filters: [8, 16]
      kernel: [3, 5]
      then:
        type: branch
        options:
          nothing: {}
          pool: {}
          dropout: {rate: [0.1, 0.25]}
search:
  max_trial_count: 8
  max_parallel_trial_count: 4
  job:
    tool: tensorflow
    function: "model:train"
    preload: [scipy.ndimage, sklearn.datasets, sklearn.model_selection]
    args: {epochs: 2, distorted_copies: 0}
    env: &one_thread  # the networks are tiny, so parallel trials are faster than threads within one trial
      KERAS_BACKEND: tensorflow
      OMP_NUM_THREADS: 1
      TF_NUM_INTRAOP_THREADS: 1
      TF_NUM_INTEROP_THREADS: 1
train:
  frequency: 4
  max_parallel_trial_count: 2
  job:
    tool: tensorflow
    function: "model:train"
    preload: [scipy.ndimage, sklearn.datasets, sklearn.model_selection]
    args: {epochs: 6, distorted_copies: 7}
    env: *one_thread
