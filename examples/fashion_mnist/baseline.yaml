# The usual small network, as wide as the size limit allows (19,855 parameters): two 3x3 convolutions with
# pooling, dropout and a linear head. It gets a train trial's images and epochs, at three rates and two seeds.
name: fashion-mnist-baseline
metric: {name: val_accuracy, goal: maximize}
algorithm: grid
constraints:
  - {metric: parameters, max: 20000}
space:
  seed: [0, 1]
  lr: [1e-3, 3e-3, 1e-2]
  dropout: [0.25]
  normalize: [false]
  blocks: [[{filters: 16, kernel: 3, pool: true}, {filters: 31, kernel: 3, pool: true}]]
  head: [{kind: linear}]
search:
  max_trial_count: 6
  max_parallel_trial_count: 2
  job:
    tool: tensorflow
    function: "model:train"
    args: {images: 55000, epochs: 10}
    env: {KERAS_BACKEND: tensorflow, OMP_NUM_THREADS: 1, TF_NUM_INTRAOP_THREADS: 1, TF_NUM_INTEROP_THREADS: 1}
