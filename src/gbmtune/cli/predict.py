"""`gbmtune predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import gbmtune
from gbmtune.cli.flags import Study, Threads, column_names, with_read_options
from gbmtune.errors import InputError


@with_read_options
def predict(
    file: Annotated[Path, typer.Argument(help="The rows to predict.", metavar="FILE", show_default=False)],
    output: Annotated[
        Path | None, typer.Option(help="A .csv, .tsv, .parquet or .jsonl file. Default: print CSV.", metavar="FILE")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option("--keep", "--id", help="Columns to copy to the output.", metavar="A,B")
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add each column's SHAP value.")] = False,
    interval: Annotated[
        float | None, typer.Option(help="Add bounds with this coverage, such as 0.9.", metavar="SHARE")
    ] = None,
    study: Study = None,
    alias: Annotated[str, typer.Option(help="Which of its models: best, refit or so-far.")] = "best",
    trial: Annotated[int | None, typer.Option(help="Use this trial's model.", metavar="N")] = None,
    model: Annotated[Path | None, typer.Option(help="A saved model, in place of a study's.", metavar="FILE")] = None,
    threads: Threads = None,
    **flags: Any,
) -> None:
    """Predict every row of a file, in order. The file may be larger than memory."""
    from gbmtune.data.reading import Reading, ReadOptions
    from gbmtune.data.stream import encoded_batches
    from gbmtune.data.write import beside, write_batches
    from gbmtune.outputs import predictions

    reading = Reading(ReadOptions(**{name: value for name, value in flags.items() if value is not None}))
    for source in (file, model):
        if output and source and output.exists() and source.exists() and output.samefile(source):
            raise InputError(f"The output {str(output)!r} is also an input, which would be lost. Name another file.")
    if model and (study or trial is not None or alias != "best"):
        raise InputError("--model names a file, so it cannot go with --study, --alias or --trial.")
    loaded = gbmtune.load_model(model) if model else gbmtune.load_best(study, alias=alias, trial=trial)

    as_text = output is None or output.suffix.lower() not in (".parquet", ".jsonl", ".ndjson")
    batches = (
        beside(kept, predictions(loaded, matrix, threads, as_text=as_text, coverage=interval, explain=explain))
        for kept, matrix in encoded_batches(file, loaded.schema, column_names(keep or []), reading)
    )
    write_batches(batches, output)
    reading.warn()
