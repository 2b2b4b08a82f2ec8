# The default study. A file given with --config changes some of these keys, and flags change that in turn.
# docs/tuning.md explains every key.
extends: null

trials: 100
seed: 42
importance_repeats: 3

validation:
  test_fraction: null     # null: 0.2, less of a large table, and 0 with your own folds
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
  starts:                 # the next trials, never pruned; `python -m experiments.benchmark portfolio` learns them
    - {max_leaves: 144, network_share: 0.7, random_thresholds: true, column_sample: 0.55, min_samples: 5, l2: 10.0, row_sample: 1.0, learning_rate: 0.04}
    - {max_leaves: 12, network_share: 0.7, cross_features: 16, pair_features: 60, random_thresholds: true, column_sample: 0.7, min_samples: 3, l2: 40.0, row_sample: 0.97, learning_rate: 0.07}
    - {max_leaves: 118, cross_features: 24, pair_features: 60, random_thresholds: true, column_sample: 0.43, min_samples: 2, l2: 0.5, row_sample: 0.81, learning_rate: 0.08}
    - {max_leaves: 41, pair_features: 20, random_thresholds: true, column_sample: 0.3, min_samples: 1, l2: 20.0, row_sample: 0.96, learning_rate: 0.04}
    - {max_leaves: 57, network_share: 1, cross_features: 24, pair_features: 20, grid_features: 8, random_thresholds: true, column_sample: 0.26, min_samples: 11, l2: 0.04, row_sample: 0.86, learning_rate: 0.04}
    - {max_leaves: 6, min_samples: 2, row_sample: 0.95, column_sample: 0.35, learning_rate: 0.08}
    - {max_leaves: 5, network_share: 0.4, pair_features: 20, random_thresholds: true, column_sample: 0.26, min_samples: 6, l2: 10.0, row_sample: 0.93, learning_rate: 0.07}
    - {max_leaves: 12, network_share: 0.3, pair_features: 20, grid_features: 8, random_thresholds: true, column_sample: 0.2, min_samples: 25, l2: 2.0, row_sample: 0.58, learning_rate: 0.04}
    - {max_leaves: 72, network_share: 0.6, cross_features: 24, random_thresholds: true, column_sample: 0.51, min_samples: 19, l2: 1.0, row_sample: 0.68, learning_rate: 0.06}
  space:                  # what the sampler then draws from
    tree_depth: {low: 3, high: 16, log: true}
    learning_rate: {low: 0.03, high: 0.2, log: true}
    row_sample: {low: 0.6, high: 1.0}
    early_stopping_rounds: {low: 15, high: 60}
    max_leaves: {low: 4, high: 256, log: true}
    min_samples: {low: 1, high: 64, log: true}
    column_sample: {low: 0.1, high: 0.9, log: true}
    l2: {low: 0.05, high: 60.0, log: true}
    random_thresholds: [false, true]
    pair_features: [0, 20, 60]
    grid_features: [0, 8]
    cross_features: [0, 24]
    network_share: [0.0, 0.4, 0.7, 1.0]
    text_terms: [0, 32]   # these two only if the table has text
    text_characters: [false, true]
  forecast:               # for a set of series, in place of the two above
    starts:
      - {max_leaves: 24, relative_to: trend, random_thresholds: true, column_sample: 0.4, min_samples: 20, l2: 10.0, learning_rate: 0.08, early_stopping_rounds: 25}
      - {rounds: 1, learning_rate: 0.01, relative_to: trend}  # on a short series, more trees may only learn its noise
      - {rounds: 1, learning_rate: 0.01, relative_to: last}
      - {rounds: 1, learning_rate: 0.01, relative_to: season}
      - {max_leaves: 64, relative_to: level, random_thresholds: true, column_sample: 0.5, min_samples: 10, l2: 5.0, pair_features: 20, learning_rate: 0.08, early_stopping_rounds: 25}
      - {max_leaves: 12, relative_to: last, random_thresholds: true, column_sample: 0.4, min_samples: 40, l2: 30.0, learning_rate: 0.08, early_stopping_rounds: 25}
      - {max_leaves: 32, relative_to: nothing, column_sample: 0.6, min_samples: 10, lag_features: false, rolling_features: false, learning_rate: 0.08, early_stopping_rounds: 25}
      - {max_leaves: 96, relative_to: trend, random_thresholds: true, column_sample: 0.3, min_samples: 30, l2: 10.0, pair_features: 20, lag_features: false, learning_rate: 0.08, early_stopping_rounds: 25}
      - {max_leaves: 48, relative_to: level, column_sample: 0.5, min_samples: 10, lag_features: false, rolling_features: false, seasonal_features: false, learning_rate: 0.08, early_stopping_rounds: 25}
    space:
      tree_depth: {low: 3, high: 16, log: true}
      learning_rate: {low: 0.06, high: 0.25, log: true}
      row_sample: {low: 0.6, high: 1.0}
      early_stopping_rounds: {low: 10, high: 30}
      max_leaves: {low: 4, high: 128, log: true}
      min_samples: {low: 4, high: 200, log: true}
      column_sample: {low: 0.15, high: 0.9, log: true}
      l2: {low: 0.5, high: 100.0, log: true}
      random_thresholds: [false, true]
      pair_features: [0, 20]
      relative_to: [nothing, level, last, season, trend]
      lag_features: [false, true]
      rolling_features: [false, true]
      seasonal_features: [false, true]
  rows: 200000            # with one fold of over twice as many rows, trials train on a sample of this size
  large_starts:           # these then run before `starts`: they get furthest in a short time
    - {max_leaves: 48, pair_features: 20, min_samples: 20, row_sample: 0.5, learning_rate: 0.08}
    - {max_leaves: 128, min_samples: 20, row_sample: 0.7, learning_rate: 0.08}
  reward: blend           # a sampled trial is judged by what it adds to the starting points' blend; or by its score
  random_trials: 6        # the sampler draws at random until it has seen this many results
  lag: 8                  # a trial sees the trials at least this far before it, so this many can run at once
  cost:                   # work is counted, not timed; a unit is about a nanosecond of one core
    weight: 0.0005        # twice the work must buy this share of the loss; 0 ignores cost
    free_work: 2.0e+7     # one fit gains little by being cheaper than this
  work_limit:             # for one fit; null sets none
    least: 1.5e+8
    per_cell: 450         # for each training row, feature and output
    start_factor: 4       # starting points may use this many times more
  pruning:                # null runs every fold of every trial
    keep: [0.15, 0.5, 0.8]  # the share of trials that goes on after fold 1, after fold 2, and after each later one
    after: 3              # how many earlier trials must have run that fold
  candidates: 6           # so many of the best trials, and of those that add most, may join the starting points in the blend

final:
  refit: true
  blend: 12               # the most trials in the final model
  reserve_seconds: 3      # the part of a time budget that is kept for scoring, registering and the report
