# The `mobile` template's job, with a space of very small networks. Its code is that of the template:
#   nasq init mobile fashion --framework torch && cp examples/fashion_mnist/* fashion
name: fashion
metric: {name: val_accuracy, goal: maximize}
objectives:
  - {name: parameters, goal: minimize}
constraints:
  - {metric: parameters, min: 1200, max: 16500}
space:
  stem: {filters: [6, 8, 12, 16, 24], stride: [1]}
  head: [4, 6, 8, 12, 16, 24, 32]
  max_pool: [true]
  flatten: [false, true]
  blocks:
    b1:
      stride: [2]
      repeats: [1, 2]
      filters: [8, 12, 16, 24]
      expansion: [1, 2]
      <<: &layer
        op: [conv, mbconv]
        kernel: [3, 5]
        squeeze: [0, 0.25]
    b2:
      stride: [2]
      repeats: [1, 2]
      filters: [8, 12, 16, 24, 32]
      expansion: [1, 2, 3]
      <<: *layer
    b3:
      stride: [1, 2]
      repeats: [1]
      filters: [8, 12, 16, 24, 32]
      expansion: [1, 2]
      <<: *layer
measure:
  job: {tool: pytorch, function: "measure:count", env: &one_thread {OMP_NUM_THREADS: 1}}
search:
  max_trial_count: 100
  max_parallel_trial_count: 2
  job:
    tool: pytorch
    function: "train:train"
    args: {epochs: 2, share: 0.3, batch: 64, lr: 0.01}
    env: *one_thread
train:
  frequency: 100
  max_parallel_trial_count: 2
  job:
    tool: pytorch
    function: "train:train"
    args: {epochs: 6, share: 1, batch: 64, lr: 0.01}
    env: *one_thread
