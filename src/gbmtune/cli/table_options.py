"""The flags that settle how a file is read: one for each field of ReadOptions. None means not given."""

from typing import Annotated, Any

import typer


def _flag(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, show_default=False)


Separator = Annotated[str | None, _flag("Between fields, such as ';' or tab. Default: detected.", "CHAR")]
Encoding = Annotated[str | None, _flag("Of the text, such as cp1252. Default: detected.", "NAME")]
Decimal = Annotated[str | None, _flag("The decimal mark, . or , where 1,234 is in doubt.", "MARK")]
DateOrder = Annotated[str | None, _flag("dmy, mdy or ymd, where 03/04/2024 is in doubt.", "ORDER")]
HeaderRow = Annotated[int | None, _flag("The row of column names, from 1; 0 for none.", "N")]
Sheet = Annotated[str | None, _flag("Of a workbook. Default: the first with a table.", "NAME")]
Ragged = Annotated[str | None, _flag("pad short rows, or skip short and long ones.", "ACTION")]
DuplicateNames = Annotated[str | None, _flag("rename: a second column x becomes x.1.", "ACTION")]
