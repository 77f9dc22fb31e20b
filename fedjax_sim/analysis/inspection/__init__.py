"""What `fedjax-sim inspect` writes and says about a federation, without training it."""

import warnings
from pathlib import Path

from fedjax_sim._files import write_csv, write_json
from fedjax_sim.analysis._style import save_figure, styled
from fedjax_sim.analysis.inspection._words import data_lines, paragraphs, published_lines, split_lines
from fedjax_sim.partition import Clients
from fedjax_sim.partition.partition_file import save_partition
from fedjax_sim.partition.table import client_table


def write_inspection(clients: Clients, out: Path) -> str:
    """Write partition.npz, clients.csv, summary.json and the plots into `out`, and describe them in plain text."""
    from fedjax_sim.analysis.inspection import _holdings, _inputs, _series  # these import Matplotlib

    out.mkdir(parents=True, exist_ok=True)
    table, series = client_table(clients), _series.series_of(clients)
    diagnostics = [_series.diagnose(one) for one in series]
    save_partition(clients, out / "partition.npz")
    write_csv(out / "clients.csv", table)

    with styled(), warnings.catch_warnings():
        # A name in a script that the font lacks is drawn as boxes; clients.csv has it in full.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figures = {
            "class_shares.png": _holdings.class_shares(clients, table),
            "sizes.png": _holdings.sizes(clients),
            "group_shares.png": _holdings.group_shares(clients),
            "labels_by_group.png": _holdings.labels_by_group(clients),
            "features.png": _inputs.feature_histograms(clients),
            "samples.png": _inputs.sample_images(clients),
            "series.png": _series.series_figure(series, diagnostics),
        }
        for name, figure in figures.items():
            if figure is None:
                (out / name).unlink(missing_ok=True)  # an earlier inspection's, which would now mislead
            else:
                save_figure(figure, out / name)

    summary = {"format": 1, "status": "done", "clients": len(clients), "skew": clients.skew}
    summary |= {"data": clients.data.report} | ({"series": diagnostics} if series else {})
    write_json(out / "summary.json", summary)
    written = ["partition.npz", "clients.csv", "summary.json", *(name for name in figures if figures[name])]
    return paragraphs(
        data_lines(clients),
        split_lines(clients),
        _series.series_lines(diagnostics) if series else [],
        published_lines(clients),
        [f"Wrote {', '.join(written)}."],
    )
