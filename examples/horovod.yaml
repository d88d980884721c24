# Search with TensorFlow, and train the top two with Horovod.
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
  max_parallel_trial_count: 2
  job:
    tool: horovod
    function: "with_horovod:train"
    args: {steps: 300}
    replicas: 2
