"""The tags and names by which gbmtune finds its records. Every later release must read them as they are."""

FORMAT = "gbmtune.format"  # on experiments and parent runs
FORMAT_VERSION = "1"

STUDY = "gbmtune.study"  # on parent runs: the study's name
KEY = "gbmtune.key"  # on parent runs: the digest of all that decides the trials
DATA = "data"  # on parent runs: the table's file name, or what stands for it
REFIT = "gbmtune.refit"  # on the parent runs that hold a refitted model, and no trials
OWNER = "gbmtune.owner"  # on parent runs: who is running it
LOCK = "gbmtune.lock"  # on parent runs: which lock file its owner holds
VIEW = "gbmtune.view"  # on parent runs: the name of its table of trials in MLflow's UI
HEARTBEAT = "gbmtune.heartbeat"  # on parent runs: when its owner was last alive, in seconds since the epoch

TRIAL = "gbmtune.trial"  # on trial runs: the Trial, as JSON
PARENT = "mlflow.parentRunId"  # on trial runs
NUMBER = "trial"  # on trial runs
STATE = "state"  # on trial runs: complete, pruned or failed
GROUP = "gbmtune.group"  # on a parent run and its trials alike: its KEY, so that one filter finds them all
DESCRIPTION = "mlflow.note.content"  # on runs and experiments: Markdown that MLflow's UI shows

EVALUATED = "gbmtune.evaluated"  # on the runs of `gbmtune evaluate`: the study whose model was scored

FINISHED = "gbmtune.finished"  # on registered models: when the study last finished, in seconds since the epoch
SCORED_ON = "scored"  # on model versions: on the "test" rows, on "validation" rows, or "no"
SCORED_VERSION = "scored_version"  # on model versions that learned from the test rows: the one that those rows scored
TEST = "test_"  # before a metric's name: a metric of parent runs, and a tag of model versions

BEST, SCORED, REFITTED = "best", "scored", "refit"  # aliases
SO_FAR = "so-far"  # is given as an alias, but looked for among the trials
MODEL_FILE, RECIPE_FILE = "model.gbm", "recipe.json"  # in a model's folder
LOADER = "gbmtune_loader"  # the module by which MLflow loads a registered model
