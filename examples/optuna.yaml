# An Optuna objective as it is. nasq learns the space from what the trials ask for.
metric: {name: accuracy, goal: maximize}
search:
  max_trial_count: 20
  max_parallel_trial_count: 2
  early_stopping: {first_step: 1}
  job:
    protocol: optuna
    function: "with_optuna:objective"
    preload: [optuna, sklearn.neural_network]
