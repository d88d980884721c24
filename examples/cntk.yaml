# Search with one rank, and train with two.
metric: {name: accuracy, goal: maximize}
space:
  width: [16, 32, 64]
  lr: [0.02, 0.05]
search:
  max_trial_count: 2
  max_parallel_trial_count: 2
  job:
    tool: cntk
    command: [with_cntk.py, "{width}", "{lr}", 30]
    metric_patterns: {accuracy: '^accuracy=(\S+)'}
train:
  frequency: 2
  max_parallel_trial_count: 1
  job:
    tool: cntk
    command: [with_cntk.py, "{width}", "{lr}", 300]
    metric_patterns: {accuracy: '^accuracy=(\S+)'}
    replicas: 2
