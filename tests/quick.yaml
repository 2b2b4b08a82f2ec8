extends: basic

trials: 12
importance_repeats: 2

validation:
  test_fraction: 0.2
  folds: 3

search:
  default_first: true
  base: {rounds: 150}
  starts:
    - {tree_depth: 7, learning_rate: 0.1, l2: 2.0}
  space:
    tree_depth: {low: 1, high: 5}
    learning_rate: {low: 0.02, high: 0.5, log: true}
    row_sample: {low: 0.5, high: 1.0}
    early_stopping_rounds: [5, 25, null]
  random_trials: 3
  lag: 3
  cost: {weight: 0.003, free_work: 1.0e+5}
  pruning: {keep: [0.5], after: 2}
  candidates: 3

final:
  refit: true
  blend: 3
  reserve_seconds: 0
