# The plain search: four options on one holdout, with no test share, starting points, pruning, refit or blend.
# It extends nothing, so a change to default.yaml leaves it as it is.
extends: null

trials: 100
seed: 42
importance_repeats: 3

validation:
  test_fraction: 0
  folds: 1
  folds_by_rows: {0: 1}
  holdout_fraction: 0.2

search:
  default_first: false
  base:
    rounds: 2000
  starts: []
  space:
    tree_depth: {low: 2, high: 8}
    learning_rate: {low: 0.01, high: 0.3, log: true}
    row_sample: {low: 0.5, high: 1.0}
    early_stopping_rounds: {low: 10, high: 100}
  random_trials: 10
  lag: 8
  cost: null
  work_limit: null
  pruning: null
  candidates: 1

final:
  refit: false
  blend: 1
  reserve_seconds: 3
