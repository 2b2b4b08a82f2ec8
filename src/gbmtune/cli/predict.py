"""`gbmtune predict`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from gbmtune.cli.flags import Study, Threads, column_names, flag, with_read_options
from gbmtune.errors import InputError
from gbmtune.tracking.tags import BEST


@with_read_options
def predict(
    file: Annotated[Path, typer.Argument(help="The rows to predict.", metavar="FILE", show_default=False)],
    output: Annotated[Path | None, flag("A .csv, .tsv, .parquet or .jsonl file. Default: print CSV.", "FILE")] = None,
    keep: Annotated[list[str] | None, flag("Columns to copy to the output.", "A,B")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add each column's SHAP value.")] = False,
    interval: Annotated[float | None, flag("Add bounds with this coverage, such as 0.9.", "SHARE")] = None,
    study: Study = None,
    alias: Annotated[str, flag("Which of its models: best (the default), scored, refit or so-far.", "NAME")] = BEST,
    trial: Annotated[int | None, flag("Use this trial's model.", "N")] = None,
    version: Annotated[int | None, flag("Use this registered version of the study's model.", "N")] = None,
    model: Annotated[Path | None, flag("A saved model, in place of a study's.", "FILE")] = None,
    threads: Threads = None,
    **flags: Any,
) -> None:
    """Predict every row of a file, which may be larger than memory."""
    from gbmtune.data.io.write import hstack_unique, write_batches
    from gbmtune.data.read_options import ReadOptions, ReadState
    from gbmtune.data.table import encoded_batches
    from gbmtune.model.model import load_model
    from gbmtune.model.predictions import predictions
    from gbmtune.tracking.load import load_described

    reading = ReadState(ReadOptions(**{name: value for name, value in flags.items() if value is not None}))
    for source in (file, model):
        if output and source and output.exists() and source.exists() and output.samefile(source):
            raise InputError(f"The output {str(output)!r} is also an input, which would be lost. Name another file.")
    if model and (study or trial is not None or version is not None or alias != BEST):
        raise InputError("--model names a file, so it cannot go with --study, --alias, --trial or --version.")
    if model:
        loaded = load_model(model)
    else:
        loaded, which = load_described(study, alias, trial, version)
        print(f"Model: {which}", file=sys.stderr)

    as_text = output is None or output.suffix.lower() not in (".parquet", ".jsonl", ".ndjson")
    batches = (
        hstack_unique(kept, predictions(loaded, matrix, threads, as_text=as_text, coverage=interval, explain=explain))
        for kept, matrix in encoded_batches(file, loaded.schema, column_names(keep or []), reading)
    )
    write_batches(batches, output)
    reading.warn()
