"""Metrics, statistics over trials, diagnostics and the report. It works from files and tables, without JAX."""

from fedjax_sim.analysis._diagnostics import acf, durbin_watson, ks_windows
from fedjax_sim.analysis._report import report
from fedjax_sim.analysis._sites import compare_sites
from fedjax_sim.analysis._statistics import overall_differences, paired_differences, summarise, times_best
from fedjax_sim.analysis.attack_metrics import durability
from fedjax_sim.analysis.run_metrics import (
    best_score,
    convergence_auc,
    cost_to_reach,
    fairness,
    final_score,
    fluctuation,
    nmae,
    rounds_to_accuracy,
    score_within_budget,
    time_to_accuracy,
)
from fedjax_sim.analysis.tabulating import results

__all__ = [
    "acf",
    "best_score",
    "compare_sites",
    "convergence_auc",
    "cost_to_reach",
    "durability",
    "durbin_watson",
    "fairness",
    "final_score",
    "fluctuation",
    "ks_windows",
    "nmae",
    "overall_differences",
    "paired_differences",
    "report",
    "results",
    "rounds_to_accuracy",
    "score_within_budget",
    "summarise",
    "time_to_accuracy",
    "times_best",
]
