"""The report as one HTML file, with no script and nothing to fetch."""

import base64
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gbmtune.formatting import number, printable
from gbmtune.report.chart import SIDE, brief
from gbmtune.report.reproduce import SETTINGS_FILE


def render(**parts: Any) -> bytes:
    return _templates().get_template("report.html").render(parts).encode()


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"side": SIDE, "settings_file": SETTINGS_FILE}
    templates.filters |= {
        "text": printable,
        "number": number,
        "brief": brief,
        "count": "{:,}".format,
        "percent": "{:.1%}".format,
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    return templates
