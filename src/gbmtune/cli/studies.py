"""`gbmtune studies`."""

from datetime import datetime

from gbmtune.report.text import number, printable

_HEADINGS = ["Study", "Data", "Target", "State", "Trials", "Metric", "Validation", "Test", "Model", "Last active"]


def studies() -> None:
    """List the studies and their scores, the latest first."""
    from rich.cells import cell_len, set_cell_size

    from gbmtune.tracking.listing import list_studies

    rows = [_HEADINGS]
    for study in list_studies():
        facts = [study.name, printable(study.data, 40), printable(study.target, 30), study.state, study.trials]
        facts += [study.metric, study.score, study.test_score, study.model]
        active = f"{datetime.fromtimestamp(study.active):%Y-%m-%d %H:%M}"
        rows.append([*("-" if fact is None else number(fact) for fact in facts), active])
    if len(rows) == 1:
        print("There is no study here yet. Run `gbmtune tune`, or set MLFLOW_TRACKING_URI.")
        return
    # One line a study, however narrow the terminal: a wrapped or shortened name could not be copied.
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(set_cell_size, row, widths)).rstrip())
