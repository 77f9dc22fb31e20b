"""The claims that sweeps have settled: their verdicts, what tuning chose, and how many runs they took."""

from pathlib import Path

import pandas as pd

from experiments.reproduction.page import Page

# Each sweep, and the axis that its claims compare.
SWEEPS = {"settled_methods": "method", "settled_levels": "level"}
_RATE = "client.optimizer.learning_rate"


def report(page: Page, folder: Path) -> None:
    for name, axis in SWEEPS.items():
        if (folder / name / "claims.csv").is_file():
            page.text(f"## Settled claims, by {axis}")
            caption = "Leads are in points of accuracy, over fresh paired seeds. The intervals hold together at 95 %."
            page.table("Verdicts", caption, _verdicts(pd.read_csv(folder / name / "claims.csv")))
            caption = "A full grid runs every point that was tried on every seed that its winner had."
            page.table("Winners and runs", caption, _runs(pd.read_csv(folder / name / "results.csv"), axis))


def _verdicts(claims: pd.DataFrame) -> pd.DataFrame:
    rows = {}
    for claim in claims.itertuples():
        margin = f" {'by' if claim.claim == 'beats' else 'within'} {100 * claim.margin:g}" * bool(claim.margin)
        rows[f"{_name(claim.method)} {claim.claim} {_name(claim.reference)}{margin}"] = {
            "verdict": claim.verdict,
            "lead": f"{100 * claim.difference:+.2f} ({100 * claim.low:+.2f} to {100 * claim.high:+.2f})",
            "seeds": claim.seeds,
            "worst seed": f"{100 * claim.worst_difference:+.2f}",
            "seeds needed": claim.seeds_needed,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("claim")


def _name(label: object) -> str:
    return f"HD {label:g}" if isinstance(label, float) else str(label)


def _runs(results: pd.DataFrame, axis: str) -> pd.DataFrame:
    rows = {}
    for label, runs in results.groupby(axis, sort=False):
        winner, tries = runs[runs["chosen"]].iloc[0], (runs["claim_stage"] == "tuning").sum()
        tested = 100 * runs.loc[runs["claim_stage"] == "test", "accuracy"]
        rows[label] = {
            "rate": winner[_RATE],
            "μ": winner.get("algorithm.mu"),
            "accuracy": f"{tested.mean():.2f} ± {tested.std():.2f}",
            "tries": tries,
            "runs": len(runs),
            "full grid": tries * runs["seed"].nunique(),
        }
    table = pd.DataFrame.from_dict(rows, orient="index")
    table.loc["all"] = table[["tries", "runs", "full grid"]].sum()
    return table.dropna(axis=1, how="all").rename_axis(axis)
