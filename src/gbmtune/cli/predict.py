"""`gbmtune predict`."""

import csv
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gbmtune
from gbmtune.cli import table_options
from gbmtune.cli.tune import Threads
from gbmtune.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from gbmtune.model import Model


def predict(
    file: Annotated[Path, typer.Argument(help="The rows to predict.", metavar="FILE", show_default=False)],
    output: Annotated[
        Path | None, typer.Option(help="A .csv, .tsv, .parquet or .jsonl file. Default: print CSV.", metavar="FILE")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option("--keep", "--id", help="Columns to copy to the output.", metavar="A,B")
    ] = None,
    study: Annotated[str | None, typer.Option(help="The study. Default: the one that finished last.")] = None,
    alias: Annotated[str, typer.Option(help="Which of its models: best, refit or so-far.")] = "best",
    trial: Annotated[int | None, typer.Option(help="Use this trial's model.", metavar="N")] = None,
    model: Annotated[Path | None, typer.Option(help="A saved model, in place of a study's.", metavar="FILE")] = None,
    threads: Threads = None,
    separator: table_options.Separator = None,
    encoding: table_options.Encoding = None,
    decimal: table_options.Decimal = None,
    date_order: table_options.DateOrder = None,
    header_row: table_options.HeaderRow = None,
    sheet: table_options.Sheet = None,
    ragged: table_options.Ragged = None,
    duplicate_names: table_options.DuplicateNames = None,
) -> None:
    """Predict every row of a file, in order. The file may be larger than memory."""
    from gbmtune.data.reading import Reading, ReadOptions
    from gbmtune.data.stream import beside, parsed_batches
    from gbmtune.data.write import write_batches

    flags: dict[str, Any] = {
        "separator": separator,
        "encoding": encoding,
        "decimal": decimal,
        "date_order": date_order,
        "header_row": header_row,
        "sheet": sheet,
        "ragged": ragged,
        "duplicate_names": duplicate_names,
    }
    reading = Reading(ReadOptions(**{name: value for name, value in flags.items() if value is not None}))
    for source in (file, model):
        if output and source and output.exists() and source.exists() and output.samefile(source):
            raise InputError(f"The output {str(output)!r} is also an input, which would be lost. Name another file.")
    if model and (study or trial is not None or alias != "best"):
        raise InputError("--model names a file, so it cannot go with --study, --alias or --trial.")
    loaded = gbmtune.load_model(model) if model else gbmtune.load_best(study, alias=alias, trial=trial)

    names = [name for names in csv.reader(keep or []) for name in names if name.strip()]
    as_text = output is None or output.suffix.lower() not in (".parquet", ".jsonl", ".ndjson")
    batches = parsed_batches(file, loaded.schema, names, reading)
    write_batches((beside(kept, _predictions(loaded, rows, as_text, threads)) for kept, rows in batches), output)
    reading.warn()


def _predictions(model: "Model", rows: "pl.DataFrame", as_text: bool, threads: int | None) -> "pl.DataFrame":
    """The columns that are written for one batch."""
    import polars as pl

    from gbmtune.metrics import decide

    target = model.target
    if not target.labels:
        return pl.DataFrame({"prediction": model.predict(rows, threads)})
    chances = model.predict_proba(rows, threads)
    labels = pl.Series(target.spellings if as_text else target.labels)
    named = {f"probability_{label}": column for label, column in zip(target.spellings, chances.T, strict=True)}
    return pl.DataFrame({"prediction": labels.gather(decide(chances, target.positive, model.threshold)), **named})
