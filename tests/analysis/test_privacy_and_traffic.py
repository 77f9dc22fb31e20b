import pytest

from fedjax_sim.analysis._report._privacy import privacy_section
from fedjax_sim.analysis._report._traffic import traffic_parts
from fedjax_sim.analysis._study import lay_out

CURVES = {"tight": [0.3, 0.6], "loose": [0.4, 0.7], "open": [0.5, 0.8]}
EPSILONS = {"tight": 1, "loose": 8}


@pytest.fixture
def sweep(made_up, tmp_path):
    def describe(labels):
        epsilon, config = EPSILONS.get(labels["budget"]), {"compression": {"name": "sign"}}
        run = {"curve": CURVES[labels["budget"]], "history": {"mb_up": [0.5, 1]}, "config": config}
        if epsilon is None:
            return run
        guarantee = {"name": "central", "accounted": True, "epsilon": epsilon, "statement": f"ε = {epsilon}"}
        guarantee |= {"not_covered": ["the seed"], "voided_by": [], "audit": {"estimate": epsilon / 2}}
        return run | {"config": config | {"privacy": {"epsilon": epsilon}}, "summary": {"privacy": guarantee}}

    return made_up.sweep(tmp_path / "sweep", {"budget": list(CURVES)}, describe)


def test_the_score_is_drawn_against_epsilon_and_the_audit_stands_beside_it(sweep):
    plot, table, outside = privacy_section(lay_out(sweep))
    drawn = [line.get_xydata().tolist() for line in plot.figure.axes[0].lines]
    assert [[1, 60], [8, 70]] in drawn and [[0, 80], [1, 80]] in drawn  # the second is level, for no privacy
    assert [[cell.text for cell in row] for row in table.body] == [
        ["tight", "60.00", "1.000", "0.50"],
        ["loose", "70.00", "8.000", "4.00"],
        ["open", "80.00", "∞", "–"],
    ]
    assert outside.text == "the seed."


def test_megabytes_are_counted_to_the_target_that_is_asked_for(sweep):
    plot, table = traffic_parts(lay_out(sweep, target=0.5))
    spent = table.data.set_index("measure")["mean"]
    assert (spent["mb_to_target"].tolist(), spent["mb_up_to_target"].tolist()) == ([4, 4, 2], [1, 1, 0.5])
    assert plot.figure.axes[0].get_xscale() == "log"
