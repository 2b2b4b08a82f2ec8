# The default study. A file given with --config changes some of these keys, and flags change that in turn.
# docs/tuning.md explains every key.
extends: null

trials: 100
seed: 42
importance_repeats: 3

validation:
  test_fraction: 0.2
  folds: null             # null: by the number of rows, as below
  folds_by_rows:          # from this many rows on: this many folds
    0: 5
    10000: 3
    100000: 1
  holdout_fraction: 0.2   # the validation share when there is one fold

search:
  default_first: true     # trial 0 has the default options
  base:                   # under every later trial
    rounds: 3000
    tree_depth: 16
    max_leaves: 256
    learning_rate: 0.06
    early_stopping_rounds: 40
    l2: 1.0
    thinning: 0.5
  starts:                 # the next trials: strong and unlike each other; never pruned
    - {max_leaves: 80, min_samples: 4, row_sample: 0.95, column_sample: 0.5, random_thresholds: true, pair_features: 20}
    - {max_leaves: 128, min_samples: 2, row_sample: 0.9, column_sample: 0.25}
    - {max_leaves: 64, min_samples: 4, row_sample: 0.8, column_sample: 0.6, random_thresholds: true, l2: 0.05}
    - {max_leaves: 48, min_samples: 20, row_sample: 0.9, column_sample: 0.5, grid_features: 8, l2: 0.01}
    - {max_leaves: 12, min_samples: 8, row_sample: 0.85, column_sample: 0.6, pair_features: 20, grid_features: 8}
    - {max_leaves: 10, min_samples: 8, row_sample: 0.6, column_sample: 0.4, random_thresholds: true, pair_features: 20}
    - {max_leaves: 6, min_samples: 2, row_sample: 0.95, column_sample: 0.35, learning_rate: 0.08}
  space:                  # what the sampler then draws from
    tree_depth: {low: 2, high: 16, log: true}
    learning_rate: {low: 0.03, high: 0.3, log: true}
    row_sample: {low: 0.5, high: 1.0}
    early_stopping_rounds: {low: 10, high: 60}
    max_leaves: {low: 4, high: 200, log: true}
    min_samples: {low: 1, high: 64, log: true}
    column_sample: {low: 0.15, high: 1.0}
    l2: {low: 0.01, high: 30.0, log: true}
    random_thresholds: [false, true]
    pair_features: [0, 20]
    grid_features: [0, 8]
  random_trials: 6        # the sampler draws at random until it has seen this many results
  lag: 8                  # a trial sees the trials at least this far before it, so this many can run at once
  cost:                   # work is counted, not timed; a unit is about a nanosecond of one core
    weight: 0.003         # twice the work must buy this share of the loss; 0 ignores cost
    free_work: 2.0e+7     # one fit gains little by being cheaper than this
  work_limit:             # for one fit; null sets none
    least: 1.2e+8
    per_cell: 300         # for each training row, feature and output
    start_factor: 6       # starting points may use this many times more
  pruning:                # null runs every fold of every trial
    keep: [0.08, 0.4, 0.6]  # the share of trials that goes on after fold 1, after fold 2, and after each later one
    after: 3              # how many earlier trials must have run that fold
  candidates: 6           # the best trials that may enter the blend, beside the starting points

final:
  refit: true
  blend: 6                # the most trials in the final model
  reserve_seconds: 3      # the part of a time budget that is kept for scoring, registering and the report
