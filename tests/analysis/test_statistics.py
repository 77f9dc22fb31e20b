import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedjax_sim import InputError, analysis


def runs(scores, name="accuracy", **setting):
    """`scores` maps each algorithm to its trials. A trial is a number, or the status of a run that is not done."""
    return pd.DataFrame(
        {**setting, "algorithm": algorithm, "seed": seed}
        | ({"status": value, name: 0.99} if isinstance(value, str) else {"status": "done", name: value})
        for algorithm, trials in scores.items()
        for seed, value in enumerate(trials)
    )


def test_a_summary_counts_every_run_that_is_not_in_its_mean():
    table = runs({"fedavg": [0.1, 0.2, 0.6, "diverged", "failed", "running", "pending", math.nan], "moon": [0.5]})
    fedavg, moon = analysis.summarise(table, "algorithm").to_dict("records")
    counts = {"trials": 3, "diverged": 1, "failed": 1, "unfinished": 2, "missing": 1}
    # The deviations are −0.2, −0.1 and 0.3, whose squares sum to 0.14.
    assert fedavg == pytest.approx({"algorithm": "fedavg", "mean": 0.3, "sd": math.sqrt(0.14 / 2), **counts})
    assert moon["mean"] == 0.5
    assert math.isnan(moon["sd"])


def test_settings_are_never_mistaken_for_trials():
    table = pd.concat([runs({"fedavg": [0.9], "moon": [0.8]}, hd=hd) for hd in (0, 0.9)])
    for call in (analysis.times_best, analysis.paired_differences, lambda t: analysis.summarise(t, "algorithm")):
        with pytest.raises(InputError, match="several runs share a seed in algorithm = fedavg"):
            call(table)


def test_an_empty_label_is_a_setting_like_any_other():
    table = pd.concat([runs({"fedavg": [0.9, 0.7]}, attack=attack) for attack in (math.nan, "alie")])
    assert analysis.summarise(table, "attack")["trials"].tolist() == [2, 2]


def test_times_best():
    settings = [
        {"fedavg": [0.5, 0.7], "moon": [0.9, 0.4], "centralised": [1, 1]},  # moon: the baseline does not compete
        {"fedavg": [0.5, 0.7], "moon": [0.9, "diverged"]},  # fedavg: moon cannot win on its survivor
        {"fedavg": [0.3, 0.0], "moon": [0.1, 0.2]},  # fedavg: a tie, though 0.1 + 0.2 > 0.3 in floating point
        {"fedavg": [0.5, 0.7], "moon": [0.1, "pending"]},  # nobody yet
        {"fedavg": ["diverged"], "moon": ["failed"]},  # nobody
    ]
    table = pd.concat([runs(scores, level=level) for level, scores in enumerate(settings)])
    assert analysis.times_best(table, "level").to_dict() == {"fedavg": 2, "moon": 1}


def test_the_least_error_wins():
    table = runs({"fedavg": [10, 12, 11], "fedprox": [5, 7.1, 6.05]}, "nmae")
    assert analysis.times_best(table).to_dict() == {"fedavg": 0, "fedprox": 1}
    assert analysis.paired_differences(table)["verdict"].tolist() == ["better"]


@given(st.integers(0, 2**32 - 1), st.integers(2, 6), st.integers(1, 4))
def test_intervals_are_scipys_paired_t_at_the_corrected_level_in_any_row_order(seed, trials, methods):
    rng = np.random.default_rng(seed)
    scores = {name: rng.random(trials) for name in ["fedavg", *map(str, range(methods))]}
    found = analysis.paired_differences(runs(scores).sample(frac=1, random_state=rng))
    assert len(found) == methods
    for row in found.itertuples():
        expected = stats.ttest_rel(scores[row.algorithm], scores["fedavg"]).confidence_interval(1 - 0.05 / methods)
        assert (row.low, row.high) == pytest.approx(tuple(expected))


def test_a_win_that_stands_alone_is_a_tie_among_many():
    # Differences of 1, 2, 3 and 2 points give t = 2 / (0.8165 / 2) = 4.90. With 3 degrees of freedom the critical
    # value is 3.18 for one comparison and 5.84 for five.
    scores = {"fedavg": [0.5, 0.6, 0.7, 0.8], "moon": [0.51, 0.62, 0.73, 0.82]}
    assert analysis.paired_differences(runs(scores))["verdict"].tolist() == ["better"]
    assert analysis.paired_differences(runs(scores), reference="moon")["verdict"].tolist() == ["worse"]
    five = pd.concat([runs(scores, level=level) for level in range(5)])
    assert analysis.paired_differences(five, "level")["verdict"].tolist() == ["unresolved"] * 5


def test_equal_methods_are_declared_different_in_at_most_one_study_in_twenty():
    rng, studies = np.random.default_rng(0), 200
    table = pd.concat([runs({name: [0.0] * 3 for name in ("fedavg", "a", "b", "c")}, level=k) for k in range(3)])
    false = sum(
        (
            analysis.paired_differences(table.assign(accuracy=rng.normal(size=len(table))), "level")["verdict"]
            != "unresolved"
        ).any()
        for _ in range(studies)
    )
    # Uncorrected, nine comparisons would give about 70.
    assert 0 < false <= stats.binom.ppf(0.99, studies, 0.05)


@pytest.mark.parametrize(
    ("fedavg", "moon", "verdict"),
    [
        ([0.1], [0.9], "no interval"),
        ([0.1, 0.2], [0.2, 0.3], "no interval"),
        ([0.204255, 0.252128], [0.194681, 0.242553], "no interval"),  # nine rows of 940 fewer in both
        ([0.1, 0.2], [0.1, 0.2], "unresolved"),
        ([0.1, 0.1, 0.1], [0.9, 0.901, "diverged"], "diverged"),
        ([0.1, 0.1, "diverged"], [0.9, 0.901, 0.9], "diverged"),
        ([0.1, 0.1, 0.1], [0.9, 0.901, "running"], "unfinished"),
    ],
)
def test_no_win_is_declared_without_the_evidence(fedavg, moon, verdict):
    (row,) = analysis.paired_differences(runs({"fedavg": fedavg, "moon": moon})).itertuples()
    assert row.verdict == verdict
    assert math.isnan(row.low) == (verdict == "no interval")


def test_the_baseline_is_compared_only_as_the_reference():
    table = runs({"fedavg": [0.5], "moon": [0.6], "centralised": [0.9]})
    assert analysis.paired_differences(table)["algorithm"].tolist() == ["moon"]
    assert analysis.paired_differences(table, reference="centralised")["difference"].tolist() == pytest.approx(
        [-0.4, -0.3]
    )


def test_an_unknown_reference_is_named():
    with pytest.raises(InputError, match="did you mean 'fedavg'"):
        analysis.paired_differences(runs({"fedavg": [0.5], "moon": [0.6]}), reference="FedAvg")


def test_settings_that_share_their_seeds_count_each_seed_once():
    """Three settings repeat the same differences, so they are worth no more than one of them."""
    differences = {0: 0.01, 1: 0.02, 2: 0.06}
    rows = [
        {"level": level, "algorithm": name, "seed": seed, "accuracy": 0.5 + level / 10 + lead * (name == "moon")}
        for level in range(3)
        for name in ("fedavg", "moon")
        for seed, lead in differences.items()
    ]
    table = pd.DataFrame([*rows, rows[0] | {"seed": 3}, rows[3] | {"seed": 3}])  # a seed that only one setting has
    (overall,) = analysis.overall_differences(table, "level").to_dict("records")
    half = 4.302653 * np.std([*differences.values()], ddof=1) / np.sqrt(3)  # Student's t for two degrees of freedom
    assert [overall[name] for name in ("difference", "low", "pairs")] == pytest.approx([0.03, 0.03 - half, 3])
    assert overall["verdict"] == "unresolved"
