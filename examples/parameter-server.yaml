# Search in one process, and train with a chief, two workers and a parameter server.
metric: {name: accuracy, goal: maximize}
space:
  width: [16, 32, 64]
  lr: [0.02, 0.05]
search:
  max_trial_count: 2
  max_parallel_trial_count: 2
  job:
    tool: tensorflow
    function: "with_tensorflow:alone"
    args: {steps: 30}
train:
  frequency: 2
  max_parallel_trial_count: 1
  job:
    tool: tensorflow
    function: "with_tensorflow:chief"
    args: {steps: 300}
    replicas: 2
    parameter_servers: 1
