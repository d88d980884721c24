# The `mobile` template's job, with a space of very small networks. Its code is that of the template:
#   nasq init mobile fashion --framework torch && cp examples/fashion_mnist/* fashion
name: fashion
metric: {name: val_accuracy, goal: maximize}
objectives:
  - {name: parameters, goal: minimize}
constraints:
  - {metric: parameters, min: 1200, max: 16500}
space:
  stem: {filters: {type: int, low: 6, high: 24, log: true}, stride: [1]}
  head: [0]
  max_pool: [true]
  pooling: [average, depthwise]
  blocks:
    b1:  # 28 pixels
      stride: [1]
      repeats: [0, 1]
      filters: {type: int, low: 8, high: 24, log: true}
      op: [bsconv]
      kernel: [3]
      squeeze: [0]
    b2:  # 14 pixels
      stride: [2]
      repeats: [2, 3]
      filters: {type: int, low: 8, high: 40, log: true}
      <<: &layer
        op: [bsconv]
        kernel: [3]
        squeeze: [0, 0.125]
    b3:  # 7 pixels
      stride: [2]
      repeats: [1, 2, 3]
      filters: {type: int, low: 10, high: 64, log: true}
      <<: *layer
    b4:  # 7 or 3 pixels
      stride: [1, 2]
      repeats: [0, 1]
      filters: {type: int, low: 10, high: 64, log: true}
      <<: *layer
measure:
  job: {tool: pytorch, function: "measure:count", env: &one_thread {OMP_NUM_THREADS: 1}}
search:
  max_trial_count: 40
  max_parallel_trial_count: 2
  job:
    tool: pytorch
    function: "train:train"
    args: {epochs: 1, share: 1, batch: 64, lr: 0.02}
    env: *one_thread
train:
  frequency: 40
  max_parallel_trial_count: 2
  job:
    tool: pytorch
    function: "train:train"
    args: {epochs: 6, share: 1, batch: 64, lr: 0.02}
    env: *one_thread
