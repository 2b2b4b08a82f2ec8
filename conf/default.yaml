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
    rounds: 2000
  starts:                 # the next trials: strong and unlike each other; never pruned
    - {tree_depth: 10, max_leaves: 64, learning_rate: 0.06, row_sample: 0.8, column_sample: 0.6, min_samples: 8, l2: 1.0, early_stopping_rounds: 40}
    - {tree_depth: 4, max_leaves: 8, learning_rate: 0.08, row_sample: 0.8, column_sample: 0.5, min_samples: 16, l2: 1.0, early_stopping_rounds: 50}
    - {tree_depth: 6, max_leaves: 24, learning_rate: 0.06, row_sample: 0.7, column_sample: 0.9, min_samples: 32, l2: 5.0, early_stopping_rounds: 40}
  space:                  # what the sampler then draws from
    tree_depth: {low: 2, high: 12}
    learning_rate: {low: 0.02, high: 0.3, log: true}
    row_sample: {low: 0.5, high: 1.0}
    early_stopping_rounds: {low: 10, high: 100}
    max_leaves: {low: 4, high: 200, log: true}
    min_samples: {low: 1, high: 64, log: true}
    column_sample: {low: 0.3, high: 1.0}
    l2: {low: 0.01, high: 30.0, log: true}
  random_trials: 6        # the sampler draws at random until it has seen this many results
  lag: 8                  # a trial sees the trials at least this far before it, so this many can run at once
  cost:                   # work is counted, not timed; a unit is about a nanosecond of one core
    weight: 0.003         # twice the work must buy this share of the loss; 0 ignores cost
    free_work: 2.0e+7     # one fit gains little by being cheaper than this
  work_limit:             # for one fit; null sets none
    least: 3.0e+8
    per_cell: 1000        # for each training row, feature and output
    start_factor: 3       # starting points may use this many times more
  pruning:                # null runs every fold of every trial
    keep: [0.25, 0.5, 0.7]  # the share of trials that goes on after fold 1, after fold 2, and after each later one
    after: 3              # how many earlier trials must have run that fold
  candidates: 6           # the best trials that may enter the blend, beside the starting points

final:
  refit: true
  blend: 4                # the most trials in the final model
  reserve_seconds: 3      # the part of a time budget that is kept for scoring, registering and the report
