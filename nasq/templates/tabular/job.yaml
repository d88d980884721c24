# A network for the rows of a CSV file, which data.py names.
# The counts are small, so that it ends in minutes on a CPU. Raise them for a real search.
name: tabular
# data: {table: houses.csv}  # FILE of data.py, which is then sent to the workers
# The loss on the validation rows: the cross-entropy, or the mean squared error of the scaled target.
metric: {name: val_loss, goal: minimize, use: best}
space:
  widths: {type: repeat, min: 1, max: 3, of: [16, 32, 64, 128]}  # of the hidden layers
  activation: [relu, gelu, tanh]
  dropout: [0, 0.1, 0.3]
  lr: {type: float, low: 1e-3, high: 3e-2, log: true}
  weight_decay: [0, 0.01, 0.1]
# What the winner has to beat. With no hidden layers, it is a linear model. If you have a network, give it here.
baseline: {widths: [], activation: relu, dropout: 0, lr: 0.1, weight_decay: 0.1}
search:
  max_trial_count: 12
  max_parallel_trial_count: 2
  job:
    tool: tensorflow
    function: "train:train"
    args: {epochs: 10, batch: 64}
    # gpus: 1
train:
  frequency: 12
  max_parallel_trial_count: 2
  seeds: 5  # the best architectures and the baseline are each trained so many times, and compared by their means
  job:
    tool: tensorflow
    function: "train:train"
    args: {epochs: 30, batch: 64}
    # gpus: 1
