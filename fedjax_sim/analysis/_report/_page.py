"""Putting the report together and writing it."""

import base64
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jinja2

from fedjax_sim._errors import InputError
from fedjax_sim._files import write_text
from fedjax_sim.analysis._report import _claims, _clients, _comparison, _measures, _overview, _partition, _tuning
from fedjax_sim.analysis._report._attacks import attacks_section
from fedjax_sim.analysis._report._canvas import Plot
from fedjax_sim.analysis._report._curves import curve_plots
from fedjax_sim.analysis._report._formats import write_table
from fedjax_sim.analysis._report._levels import level_plots
from fedjax_sim.analysis._report._privacy import privacy_section
from fedjax_sim.analysis._report._table import Paragraph, ReportTable
from fedjax_sim.analysis._report._time import time_section
from fedjax_sim.analysis._report._traffic import traffic_parts
from fedjax_sim.analysis._report._updates import updates_section
from fedjax_sim.analysis._study import Study
from fedjax_sim.analysis._style import save_figure, styled
from fedjax_sim.analysis.curve import learning_curve

Part = ReportTable | Plot | Paragraph | None

_LINKED = re.compile(r'href="((?:tables|figures)/\w+\.(?:csv|md|tex|png|pdf))"')


def write_report(study: Study) -> Path:
    folder = Path(study.sweep.path)
    page = folder / "report.html"
    try:
        earlier = page.read_text(encoding="utf-8", errors="replace") if page.is_file() else ""
        for kind in ("tables", "figures"):
            (folder / kind).mkdir(exist_ok=True)
        with styled(), warnings.catch_warnings():
            # Matplotlib warns for each letter that its font lacks, on each draw. The page and tables show them all.
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            claims = [_written(part, folder) for part in _claims.claims_section(study)]
            sections = [
                (title, [_written(part, folder) for part in parts if part]) for title, parts in _sections(study)
            ]
        html = _template().render(
            name=folder.resolve().name,
            status=_overview.status_line(study),
            complete=bool((study.everything["status"] == "done").all()),
            facts=_overview.facts(study),
            claims=claims,
            sections=[(title, parts) for title, parts in sections if parts],
        )
        write_text(page, html)
        # What the last report wrote and this one did not would now mislead. No other file is touched.
        for stale in set(_LINKED.findall(earlier)) - set(_LINKED.findall(html)):
            (folder / stale).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write the report in {folder} ({error})") from None
    return page


def _sections(study: Study) -> Iterator[tuple[str, Iterable[Part]]]:
    """Figures are made one at a time, as they are written."""
    single = len(study.runs) == 1

    def results() -> Iterator[Part]:
        yield from level_plots(study)
        yield _comparison.main_table(study)
        yield _comparison.paired_table(study)
        yield _comparison.overall_table(study)
        yield from _overview.problem_tables(study)

    def convergence() -> Iterator[Part]:
        if single and (record := study.records[0]) and len(record.history):
            yield Plot("curves", "The score and the loss by round.", learning_curve(record.history, study.curve.column))
        else:
            yield from curve_plots(study, "round")
        yield from _measures.convergence_tables(study) if any_done else ()

    def cost() -> Iterator[Part]:
        yield from curve_plots(study, "mb")
        yield from traffic_parts(study)
        yield from curve_plots(study, "seconds")
        yield from _measures.cost_tables(study) if any_done else ()

    def clients() -> Iterator[Part]:
        yield from _partition.partition_plots(study)
        yield _partition.skew_table(study)
        yield from _measures.fairness_tables(study)
        yield _clients.client_table(study) if single else None

    any_done = (study.runs["status"] == "done").any()
    yield "Simulated time", time_section(study)
    yield "Privacy", privacy_section(study)
    yield "Attacks", attacks_section(study)
    yield "Is federating worth it?", _clients.sites_section(study)
    yield "Results", results()
    yield "Tuning", _tuning.tuning_section(study)
    yield "Convergence", convergence()
    yield "The clients' updates", updates_section(study)
    yield "Communication and time", cost()
    yield "Partition and clients", clients()


def _written(part: ReportTable | Plot | Paragraph, folder: Path) -> dict[str, Any]:
    if isinstance(part, Paragraph):
        return {"paragraph": part}
    if isinstance(part, ReportTable):
        write_table(part, folder / "tables")
        return {"table": part}
    png = folder / "figures" / f"{part.name}.png"
    save_figure(part.figure, png, png.with_suffix(".pdf"))
    return {"name": part.name, "caption": part.caption, "png": base64.b64encode(png.read_bytes()).decode()}


def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader(__package__, ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.get_template("report.html.jinja")
