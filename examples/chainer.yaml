# Search with one rank, and train with two.
metric: {name: accuracy, goal: maximize}
space:
  width: [16, 32, 64]
  lr: [0.02, 0.05]
search:
  max_trial_count: 2
  max_parallel_trial_count: 2
  job:
    tool: chainer
    function: "with_chainer:train"
    args: {steps: 30}
train:
  frequency: 2
  max_parallel_trial_count: 1
  job:
    tool: chainer
    function: "with_chainer:train"
    args: {steps: 300}
    replicas: 2
