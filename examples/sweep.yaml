# epochal sweep examples/sweep.yaml --follow
project: digits
name: search
recipe: classify
config:
  epochs: 12

metric: val/accuracy
mode: max
method: random
trials: 8
parallel: 2
seed: 1

parameters:
  lr: {log_uniform: [1e-5, 1e-1]}
  dropout: {uniform: [0, 0.5]}
  batch_size: {integers: [32, 128]}
  hidden:
    values: [[64], [256, 256]]

halving: {min_step: 40, factor: 2, max_step: 120}
