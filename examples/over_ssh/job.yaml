# Time each architecture's int8 file on a device that runs no worker. Set `ssh`, and then `nasq run job.yaml`.
metric: {name: val_accuracy, goal: maximize}
objectives:
  - {name: latency_ms, goal: minimize}
space:
  blocks:
    type: repeat
    min: 1
    max: 4
    of: {filters: [8, 16, 32, 64], kernel: [1, 3, 5]}
measure:
  max_parallel_trial_count: 1  # so that the device times one file at a time
  job:
    tool: tensorflow
    function: "model:measure"
    exclusive: false  # the worker only waits for the device, and may train meanwhile
    args:
      ssh: [user@device.example]  # ssh's options and destination. It must log in with a key
      python: python3  # on the device, with ai-edge-litert
search:
  max_trial_count: 16
  max_parallel_trial_count: 2
  job: {tool: tensorflow, function: "model:train", args: {epochs: 3}}
train:
  frequency: 16
  max_parallel_trial_count: 3
  job: {tool: tensorflow, function: "model:train", args: {epochs: 30}}
