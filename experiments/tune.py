"""`python -m experiments.tune` is `gbmtune tune`."""

from gbmtune.cli.main import run
from gbmtune.cli.tune import tune

if __name__ == "__main__":
    run(tune)
