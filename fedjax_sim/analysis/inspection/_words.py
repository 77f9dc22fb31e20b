"""A federation described for a person at a terminal."""

import textwrap

import numpy as np

from fedjax_sim.analysis.inspection._names import short
from fedjax_sim.analysis.inspection._published import findings
from fedjax_sim.data.report import describe
from fedjax_sim.partition import Clients

_MEANINGS = {
    "hd": "label skew: Hellinger distance, from 0 (same class shares) to 1 (no class in common)",
    "jsd": "label skew: Jensen–Shannon distance",
    "emd": "label skew: the share of rows that would have to change class to make two clients alike",
    "qhd": "quantity skew: from 0 (equal sizes) to below {ceiling:.3f} with this many clients",
    "fhd": "feature skew: Hellinger distance between histograms of the inputs",
    "noise_fhd": "feature skew: the same for single inputs, after noise or blur",
    "sthd": "spatiotemporal skew: Hellinger distance over {title}",
    "alpha": "the Dirichlet concentration that was drawn from",
}


def data_lines(clients: Clients) -> list[str]:
    return [short(line, 1000) for line in describe(clients.data.report).splitlines()]


def split_lines(clients: Clients) -> list[str]:
    sizes = clients.sizes
    lines = [
        f"{len(clients):,} client{'s train' if len(clients) > 1 else ' trains'} on {sizes.sum():,} rows: "
        f"smallest {sizes.min():,}, median {np.median(sizes):,.0f}, largest {sizes.max():,}."
    ]
    for purpose, mask in (
        ("validation", clients.validation),
        ("scoring each client", clients.holdout),
        ("the server", clients.server),
    ):
        if mask is not None:
            lines.append(f"  {mask.sum():,} more rows are held out for {purpose}.")
    for description in dict.fromkeys(description for _, description in clients.corruptions):
        names = [short(clients.names[client]) for client, applied in clients.corruptions if applied == description]
        more = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
        lines.append(f"  Client {', '.join(names[:8])}{more}: {description}.")
    details = {"ceiling": len(clients) ** -0.5, "title": short(clients.groups.title, 40) if clients.groups else ""}
    for name, meaning in _MEANINGS.items():
        if (value := clients.skew.get(name)) is not None:
            lines.append(f"  {name:<9} {value:<6{'g' if name == 'alpha' else '.3f'}} {meaning.format(**details)}")
    if len(clients) == 1:
        lines.append("  Skew is a distance between clients, so one client has none.")
    return lines


def published_lines(clients: Clients) -> list[str]:
    if not (found := findings(clients)):
        return []
    return [
        "What Jimenez-Gutierrez et al. (2026) found, classifying with 30 clients and one kind of skew at a time:",
        *(f"  {finding}" for finding in found),
        "  This is a published observation on their data and models, not a forecast for yours.",
    ]


def paragraphs(*blocks: list[str]) -> str:
    """Blocks of lines, wrapped, with a blank line between those that are not empty."""

    def wrapped(line: str) -> str:
        return textwrap.fill(line, 110, subsequent_indent="    ", break_on_hyphens=False, break_long_words=False)

    return "\n\n".join("\n".join(map(wrapped, block)) for block in blocks if block)
