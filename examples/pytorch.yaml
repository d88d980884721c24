# Search with one rank, and train with two.
metric: {name: accuracy, goal: maximize}
space:
  width: [16, 32, 64]
  lr: [0.02, 0.05]
search:
  max_trial_count: 2
  max_parallel_trial_count: 2
  job:
    tool: pytorch
    function: "with_pytorch:train"
    args: {epochs: 1}
train:
  frequency: 2
  max_parallel_trial_count: 1
  job:
    tool: pytorch
    function: "with_pytorch:train"
    args: {epochs: 10}
    replicas: 2
