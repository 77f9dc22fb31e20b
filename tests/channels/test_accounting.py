"""Accounting, correlated noise, adaptive clipping and the audit's formulas, without any training.

The ε of sampled sums are those of dp-accounting 0.6 at an interval of 1e-4. The rest are worked in float64.
"""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import fedjax_sim as fs
from fedjax_sim.privacy import audit, central, epsilon_of, noise_for
from fedjax_sim.privacy.clipping import Adaptation
from fedjax_sim.privacy.correlated import Buffers, fitted
from fedjax_sim.privacy.guarantee import CentralGuarantee
from fedjax_sim.privacy.sampling import Sampling

pytest.importorskip("dp_accounting")


@pytest.mark.parametrize(
    ("noise", "rate", "steps", "delta", "pld", "rdp"),
    [
        (1, 0.01, 1000, 1e-5, 1.8282, 2.1014),
        (1, 0.1, 100, 1e-5, 7.0466, 7.9039),
        (2, 0.1, 100, 1e-5, 2.3374, 2.5806),
        (0.8, 0.001, 3000, 1e-6, 0.6268, 1.5378),
        (5, 1, 25, 1e-5, 4.3772, 4.7285),
    ],
)
def test_golden_epsilons(noise, rate, steps, delta, pld, rdp, caplog):
    sums = {"noise_multiplier": noise, "rate": rate, "steps": steps, "delta": delta}
    assert pld - 1e-4 <= epsilon_of(**sums) <= 1.007 * pld
    assert epsilon_of(**sums, accountant="rdp") == pytest.approx(rdp, abs=1e-4)
    assert not caplog.records


@pytest.mark.parametrize(("mu", "epsilon"), [(0.5, 1.993091), (1, 4.377178), (2, 9.997256)])
def test_an_unsampled_sum_meets_the_exact_gaussian_formula(mu, epsilon):
    assert (found := epsilon_of(noise_multiplier=1 / mu, steps=1)) == pytest.approx(epsilon, abs=1e-5)
    assert norm.cdf(mu / 2 - found / mu) - math.exp(found) * norm.cdf(-mu / 2 - found / mu) == pytest.approx(1e-5)


@pytest.mark.parametrize(
    ("target", "rate", "steps", "noise"),
    [(2, 0.01, 1000, 0.9592), (8, 0.1, 100, 0.9359), (0.1, 0.1, 100, None), (50, 0.1, 100, None), (10, 1, 1, 0.499889)],
)
def test_a_target_is_met_within_one_percent_and_never_passed(target, rate, steps, noise):
    """The classical σ for ε = 10, which is 0.484481, would spend 10.39."""
    guarantee = CentralGuarantee.of(central(epsilon=target), Sampling("poisson", 1000, 1000 * rate), steps)
    assert 0.99 * target <= guarantee.spent(steps, None)["epsilon"] <= target
    assert guarantee.noise == noise_for(epsilon=target, rate=rate, steps=steps)
    assert noise is None or noise <= guarantee.noise <= 1.003 * noise


def test_a_huge_epsilon_is_left_to_rdp_and_no_noise_is_infinite():
    sums = {"rate": 0.1, "steps": 100}
    assert (
        epsilon_of(noise_multiplier=0.05, **sums) == epsilon_of(noise_multiplier=0.05, accountant="rdp", **sums) > 100
    )
    assert epsilon_of(noise_multiplier=0, **sums) == math.inf


def test_a_simulated_cohort_scales_the_noise_and_is_reported_apart():
    privacy = central(epsilon=2, simulated_cohort=100, simulated_population=10_000)
    guarantee = CentralGuarantee.of(privacy, Sampling("poisson", 500, 50), 1000)
    assert guarantee.deviations() == pytest.approx((0.9592 / 2, 0), rel=0.003)
    own = epsilon_of(noise_multiplier=guarantee.noise / 2, rate=0.1, steps=1000)
    assert guarantee.spent(1000, None) == pytest.approx({"epsilon": own, "simulated_epsilon": 2}, rel=0.01)


def test_adaptive_clipping_golden_values():
    assert Adaptation(count_noise=5).split(1, 10) == pytest.approx((1.005037815, 5))
    assert (Adaptation().split(2, 10)[1], Adaptation().split(2, 100)[1], Adaptation().split(0, 100)) == (2, 5, (0, 0))
    assert Adaptation().next_clip(1, np.array([0.5, 2, 3, 4]), 0, 4) == pytest.approx(1.051271096)
    with pytest.raises(fs.InputError, match="over half"):
        Adaptation(count_noise=0.5).split(1, 10)


def test_blt_golden_values():
    buffers, state, noise = Buffers((0.9, 0.5), (0.2, 0.3)), np.zeros((2, 1)), []
    for fresh in (1.0, 0.0, 0.0, 0.0):
        drawn, state = buffers.correlate(np.array([fresh]), state)
        noise.append(drawn.item())
    assert noise == pytest.approx([1, -0.5, -0.08, -0.032])
    assert buffers.sensitivities(6, gap=2)[-1] == pytest.approx(2.576599)
    assert Buffers((0,), (0,)).error(200, gap=20) == pytest.approx(31.70, abs=0.005)  # independent noise
    assert fitted(2, 200, 20).error(200, gap=20) == pytest.approx(10.58, abs=0.01)


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0, 0.5), st.integers(1, 4))
def test_no_allowed_schedule_beats_the_sensitivity(first, second, scale, gap):
    coefficients = [1] + [scale * (first**j + second**j) for j in range(6)]
    matrix = np.array([[coefficients[t - s] if t >= s else 0 for s in range(7)] for t in range(7)])
    schedules = (turns for count in range(1, 8) for turns in itertools.combinations(range(7), count))
    worst = max(np.linalg.norm(matrix[:, turns].sum(axis=1)) for turns in schedules if np.all(np.diff(turns) >= gap))
    assert Buffers((first, second), (scale, scale)).sensitivities(7, gap)[-1] == pytest.approx(worst)


def test_the_audits_golden_values():
    quantiles = norm.ppf((np.arange(1000) + 0.5) / 1000)
    found = audit(1 + quantiles)
    assert (found.estimate, found.lower_bound) == pytest.approx((4.377178, 2.924243), abs=1e-5)
    for spread, epsilon in [(1, 4.377), (1.02, 4.776), (1.1, 6.478), (0.9, 7.358)]:
        scores = 1 + spread * quantiles / quantiles.std()
        assert audit(scores, fit_spread=True).estimate == pytest.approx(epsilon, abs=1e-3)
    assert audit(quantiles - 0.1).estimate == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise_multiplier": None}, "either noise_multiplier or epsilon"),
        ({"epsilon": 1}, "just one"),
        ({"noise_multiplier": None, "epsilon": 1, "unaccounted": True}, "no target"),
        ({"quantile": 0.8}, "no effect"),
        ({"noise": "blt", "adaptive": True}, "one clipping norm"),
        ({"noise": "blt", "decays": [1.1], "scales": [0.5]}, "never rise"),
        ({"noise": "blt", "decays": [0.5, 0.5], "scales": [0.6, 0.6]}, "never rise"),
        ({"noise": "blt", "decays": [0.5], "scales": [-0.1]}, "never negative"),
        ({"simulated_cohort": 10}, "together"),
        ({"delta": 0}, "delta"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(fs.InputError, match=message):
        central(**{"noise_multiplier": 1} | options)
