# The reference problem: y = sin(a) + 0.35 b² + noise, with 240 rows to train on and 80 to validate.
# Trial 0 has the reference options; the basic search follows.
extends: basic

demo: sine

options:
  min_samples: 6

validation:
  holdout_fraction: 0.25

search:
  starts:
    - {rounds: 80, tree_depth: 3, learning_rate: 0.08, row_sample: 1.0, early_stopping_rounds: null}
