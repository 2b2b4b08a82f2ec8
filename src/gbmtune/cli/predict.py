"""`gbmtune predict`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from gbmtune.cli.flags import Study, Threads, column_names, flag, with_read_options
from gbmtune.cli.models import Alias, Saved, Trial, Version, chosen_model
from gbmtune.errors import InputError
from gbmtune.tracking.tags import BEST


@with_read_options
def predict(
    file: Annotated[Path | None, typer.Argument(help="The rows to predict.", metavar="FILE")] = None,
    output: Annotated[Path | None, flag("A .csv, .tsv, .parquet or .jsonl file. Default: print CSV.", "FILE")] = None,
    keep: Annotated[list[str] | None, flag("Columns to copy to the output.", "A,B")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add each column's SHAP value.")] = False,
    interval: Annotated[float | None, flag("Add bounds with this coverage, such as 0.9.", "SHARE")] = None,
    horizon: Annotated[int | None, flag("In place of FILE: forecast so many steps after the cutoff.", "N")] = None,
    history: Annotated[Path | None, flag("Newer actuals for a forecast to start from.", "FILE")] = None,
    study: Study = None,
    alias: Alias = BEST,
    trial: Trial = None,
    version: Version = None,
    model: Saved = None,
    threads: Threads = None,
    **flags: Any,
) -> None:
    """Predict every row of a file, which may be larger than memory."""
    from gbmtune.data.io.write import hstack_unique, write_batches
    from gbmtune.data.read_options import ReadOptions, ReadState
    from gbmtune.data.table import encoded_batches
    from gbmtune.model.predictions import predictions

    reading = ReadState(ReadOptions(**{name: value for name, value in flags.items() if value is not None}))
    if (file is None) == (horizon is None):
        raise InputError("Name a FILE of rows to predict or, for a forecast, give --horizon. One of them is needed.")
    if keep and horizon is not None:
        raise InputError("--keep copies columns of a FILE. With --horizon, the output has the series and the time.")
    for source in (file, model, history):
        if output and source and output.exists() and source.exists() and output.samefile(source):
            raise InputError(f"The output {str(output)!r} is also an input, which would be lost. Name another file.")
    loaded, _ = chosen_model(study, alias, trial, version, model)
    if history:
        loaded = loaded.with_history(history, **vars(reading.options))
    if loaded.cutoff:
        print(f"The forecast starts after {loaded.cutoff}.", file=sys.stderr)
    if file:
        encoded = encoded_batches(file, loaded.schema, column_names(keep or []), reading)
    else:
        encoded = iter([(rows := loaded.future_rows(horizon), loaded.schema.encode_table(rows, reading))])

    as_text = output is None or output.suffix.lower() not in (".parquet", ".jsonl", ".ndjson")
    batches = (
        hstack_unique(kept, predictions(loaded, matrix, threads, as_text=as_text, coverage=interval, explain=explain))
        for kept, matrix in encoded
    )
    write_batches(batches, output)
    reading.warn()
