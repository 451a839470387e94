"""Render reports: self-contained HTML files without scripts, in which every value is escaped."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from kerasnames.errors import InputError
from kerasnames.formatting import CAVEAT, METRIC_NAMES, format_interval, format_score


def validate_report_path(path: Path) -> Path:
    """Return `path` and create its directory. Raise InputError unless it names an HTML file.

    This prevents a mistake such as `--report test.csv` from overwriting the data.
    """
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(
            f"report (--report) must be a file whose name ends in .html; received {path}."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def render_page(template_name: str, title: str, properties: dict[str, Any], **context: Any) -> str:
    """Render a template that extends page.html. `properties` are listed below the `title`."""
    environment = Environment(
        loader=PackageLoader("kerasnames.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        caveat=CAVEAT,
        score_names=METRIC_NAMES,
        format_score=format_score,
        format_interval=format_interval,
    )
    template = environment.get_template(template_name)
    page = template.render(context, title=title, properties=properties)
    # Replace unpaired surrogates, which a Python string can contain but UTF-8 cannot encode.
    return page.encode(errors="replace").decode()
