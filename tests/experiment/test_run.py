import json
import logging
import shutil
from pathlib import Path

import numpy as np
import optax
import pandas as pd
import pytest

import fedjax_sim as fs
from fedjax_sim.runs.folder import locked

PLUGINS = """
    import flax.linen as nn, jax, numpy as np, optax
    import fedjax_sim as fs
    from flax import nnx

    def shrunk_mean(updates, weights, *, factor=0.5):
        return jax.tree.map(lambda u: factor * np.tensordot(weights, u, axes=1), updates)

    def wandering(*, scale):
        def update(updates, weights, state, ids):
            key, drawn = jax.random.split(state["key"])
            noisy = shrunk_mean(updates, weights, factor=1 + scale * state["a.b"] * float(jax.random.normal(drawn)))
            return noisy, state | {"key": key, "a.b": state["a.b"] + 0.1}, {"id": ids}
        return lambda variables, clients: {"key": jax.random.key(0), "a.b": 0.0, "a": {"b": np.zeros(0)}}, update

    def evens(sizes, *, step=1):
        return np.arange(0, len(sizes), step)

    def doubled(outputs, labels):
        return 2 * optax.softmax_cross_entropy_with_integer_labels(outputs, labels)

    def silent(updates, malicious, key):
        return jax.tree.map(lambda u: u.at[malicious].set(0), updates)

    def halved(round):
        return 0.5 ** round

    def errors(outputs, labels):
        return (outputs.argmax(axis=1) != labels).sum()

    def stripes(data, *, clients):
        return np.arange(len(data.y_train)) % clients

    class Net(nn.Module):
        classes: int
        width: int = 4

        @nn.compact
        def __call__(self, x):
            return nn.Dense(self.classes)(nn.Dense(self.width)(x.reshape(len(x), -1)))

    class Modern(nnx.Module):
        def __init__(self, *, classes, input_shape, rngs, width: int = 4):
            first = nnx.Linear(int(np.prod(input_shape)), width, rngs=rngs)
            self.layers = nnx.Sequential(first, nnx.Linear(width, classes, rngs=rngs))

        def __call__(self, x):
            return self.layers(x.reshape(len(x), -1))

    def fail_in_round_3(row, state):
        if row["round"] == 3:
            raise RuntimeError("on purpose")
"""


def without_time(run):
    return run.history.drop(columns="seconds")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_folder_holds_the_run_and_its_config_repeats_it(config, tmp_path, flat):
    handlers = list(logging.root.handlers)
    run, data = fs.run(config, tmp_path / "a [1] $x"), fs.data.load("digits")
    assert {
        "config.yaml",
        "history.csv",
        "clients.csv",
        "summary.json",
        "partition.npz",
        "checkpoints",
        "learning_curve.png",
    } <= {path.name for path in run.path.iterdir()}
    assert logging.root.handlers == handlers
    summary = json.loads((run.path / "summary.json").read_text(), parse_constant=pytest.fail)
    assert (summary["format"], summary["status"], summary["final"]) == (2, "done", run.history.iloc[-1].to_dict())
    assert summary["best"]["accuracy"] == run.history["accuracy"][1:].max()
    assert run.clients["selected"].tolist() == [4] * 6
    assert np.mean(fs.load_run(run.path).predict(data.x_test) == data.y_test) == summary["final"]["accuracy"]

    clients = fs.partition.label_dirichlet(data, clients=6, alpha=0.5)
    np.testing.assert_array_equal(np.load(run.path / "partition.npz")["client"], clients.owner)
    from_python = fs.simulate(clients, fs.models.Linear(10), rounds=4, optimizer=optax.sgd(0.3), batch_size=32)
    again = fs.run(run.path / "config.yaml", tmp_path / "b")
    from_file = fs.run(config, tmp_path / "c", {"partition": {"name": "file", "path": run.path / "partition.npz"}})
    for other in (from_python, again, from_file):
        np.testing.assert_array_equal(flat(other.variables), flat(run.variables))


@pytest.mark.parametrize(
    "changes",
    [
        {"algorithm": "moon", "model": {"name": "dnn", "hidden": [8]}, "selection": "rpow_d", "server": "fedadam"},
        {"aggregator": {"name": "rules:wandering", "scale": 0.5}, "evaluation.every": 3, "algorithm": "scaffold"},
    ],
)
def test_ten_rounds_equal_four_and_then_six(config, write_config, tmp_path, flat, changes):
    path = write_config(config, rules=PLUGINS)
    whole = fs.run(path, tmp_path / "whole", changes | {"rounds": 10})
    fs.run(path, tmp_path / "parts", changes)
    parts = fs.run(path, tmp_path / "parts", changes | {"rounds": 10, "engine.threads": 1})
    np.testing.assert_array_equal(flat(parts.variables), flat(whole.variables))
    pd.testing.assert_frame_equal(without_time(parts), without_time(whole), check_exact=True)
    for name in ("clients.csv", *(["aggregator_log.csv"] if "aggregator" in changes else [])):
        assert (parts.path / name).read_bytes() == (whole.path / name).read_bytes()


def test_plug_ins_beside_the_config_do_what_they_do_from_python(config, write_config, tmp_path, flat):
    config |= {
        "partition": {"name": "rules:stripes", "clients": 6},
        "model": {"name": "rules:Net", "width": 5},
        "aggregator": {"name": "rules:shrunk_mean", "factor": 0.9},
        "selection": {"name": "rules:evens", "step": 2},
        "attack": {"name": "rules:silent", "fraction": 0.7},
        "evaluation": {"metrics": ["rules:errors"]},
        "client": config["client"] | {"loss": "rules:doubled", "schedule": "rules:halved"},
    }
    run, rules = fs.run(write_config(config, rules=PLUGINS), tmp_path / "out"), {}
    exec((tmp_path / "rules.py").read_text(), rules)
    data = fs.data.load("digits")
    expected = fs.simulate(
        fs.partition.from_indices(data, np.arange(1437) % 6),
        run.model,
        fs.algorithms.fedavg(
            aggregator=lambda u, w: rules["shrunk_mean"](u, w, factor=0.9), selection=lambda: [0, 2, 4]
        ),
        rounds=4,
        optimizer=lambda round: optax.sgd(0.6 * 0.5**round),
        batch_size=32,
        attack=fs.algorithms.Attack(0.7, rules["silent"]),
    )
    np.testing.assert_allclose(flat(run.variables), flat(expected.variables), atol=1e-6)
    np.testing.assert_allclose(run.history["errors"], 360 * (1 - run.history["accuracy"]))
    assert run.model.width == 5


def test_an_nnx_class_is_given_what_it_names(config, write_config, tmp_path):
    path = write_config(config | {"model": {"name": "rules:Modern", "width": 6}}, rules=PLUGINS)
    run, data = fs.run(path, tmp_path / "out"), fs.data.load("digits")
    assert run.summary["parameters"] == 65 * 6 + 7 * 10
    assert np.mean(run.predict(data.x_test) == data.y_test) == run.summary["final"]["accuracy"]
    with pytest.raises(fs.InputError, match=r"model\.width: should be a valid integer"):
        fs.run(path, tmp_path / "other", {"model.width": "wide"})


def test_an_optax_schedule_starts_from_the_learning_rate(config, tmp_path, flat):
    schedule = {"name": "exponential_decay", "transition_steps": 1, "decay_rate": 0.5}
    run = fs.run(config, tmp_path / "out", {"client.schedule": schedule})
    clients = fs.partition.label_dirichlet(fs.data.load("digits"), clients=6, alpha=0.5)
    expected = fs.simulate(
        clients, fs.models.Linear(10), rounds=4, optimizer=lambda t: optax.sgd(0.3 * 0.5 ** (t - 1)), batch_size=32
    )
    np.testing.assert_allclose(flat(run.variables), flat(expected.variables), atol=1e-6)


def test_a_run_can_start_from_an_earlier_ones_weights(config, tmp_path):
    first = fs.run(config, tmp_path / "first")
    second = fs.run(config, tmp_path / "second", {"initial_weights": first.path, "rounds": 1})
    assert second.history["loss"][0] == first.history["loss"][4]


def test_a_personalised_run_predicts_with_a_clients_own_model(config, tmp_path):
    run, data = fs.run(config, tmp_path / "out", {"algorithm": "ditto"}), fs.data.load("digits")
    assert np.mean(run.predict(data.x_test, client=2) == data.y_test) == pytest.approx(
        run.clients["global_accuracy"][2]
    )


def test_a_run_on_a_table_predicts_on_a_new_one(config, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "dose": rng.uniform(0, 10, 300),
            "arm": rng.choice(["a", "b"], 300),
            "site": rng.choice(["=1+1", "007", "NA x"], 300),
        }
    )
    table["response"] = 100 + 5 * table["dose"] + 20 * (table["arm"] == "b")
    table.to_csv(tmp_path / "trial.csv", index=False)
    data = {"name": "table", "path": tmp_path / "trial.csv", "target": "response", "task": "regression"}
    run = fs.run(
        config,
        tmp_path / "out",
        {
            "data": data,
            "partition": {"name": "natural", "column": "site"},
            "rounds": 20,
            "client.optimizer.learning_rate": 0.1,
        },
    )
    (tmp_path / "trial.csv").unlink()
    np.testing.assert_allclose(
        fs.load_run(run.path).predict(pd.DataFrame({"arm": ["b", "a"], "dose": [2, 8]})), [130, 140], rtol=1e-3
    )
    assert run.summary["final"]["nmae"] < 0.1
    assert run.clients["name"].tolist() == ["007", "=1+1", "NA x"]
    assert ",'=1+1," in (run.path / "clients.csv").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"rounds": 2}, "rounds was 4"),
        ({"aggregator": "median"}, "aggregator was None"),
    ],
)
def test_a_changed_config_is_refused_and_overwrites_nothing(config, tmp_path, changes, message):
    before = snapshot(fs.run(config, tmp_path / "out").path)
    with pytest.raises(fs.InputError, match=message):
        fs.run(config, tmp_path / "out", changes)
    fs.run(config, tmp_path / "out")
    assert snapshot(tmp_path / "out") == before


def test_an_edited_plug_in_or_what_it_imports_is_refused(config, write_config, tmp_path):
    modules = {"rules": PLUGINS + "    import constants", "constants": "A = 1"}
    config["aggregator"] = "rules:shrunk_mean"
    fs.run(write_config(config, **modules), tmp_path / "out")
    with pytest.raises(fs.InputError, match="rules:shrunk_mean has been edited"):
        fs.run(write_config(config, constants="A = 2"), tmp_path / "out", {"rounds": 5})


def test_changed_data_is_refused(config, tmp_path):
    def run(shift, rounds):
        x, y = np.arange(40.0).reshape(20, 2) + shift, np.arange(20) % 2
        np.savez(tmp_path / "d.npz", x_train=x, y_train=y, x_test=x, y_test=y)
        fs.run(
            config,
            tmp_path / "out",
            {"data": {"name": "npz", "path": tmp_path / "d.npz"}, "partition": "iid", "rounds": rounds},
        )

    run(0, 1)
    with pytest.raises(fs.InputError, match="the data has changed"):
        run(1, 2)


def test_a_folder_in_use_or_with_the_users_own_files_is_refused(config, tmp_path):
    with locked(tmp_path / "busy"), pytest.raises(fs.InputError, match="another process"):
        fs.run(config, tmp_path / "busy")
    (tmp_path / "config.yaml").write_text("# mine")
    with pytest.raises(fs.InputError, match="did not write"):
        fs.run(config, tmp_path)
    assert snapshot(tmp_path) == {tmp_path / "config.yaml": b"# mine"}


def test_bad_input_leaves_no_folder(config, tmp_path):
    with pytest.raises(fs.InputError, match="CNN"):
        fs.run(config, tmp_path / "out", {"model": "cnn"})
    assert not (tmp_path / "out").exists()


def test_a_failure_is_recorded_with_the_rounds_before_it(config, write_config, tmp_path):
    with pytest.raises(RuntimeError):
        fs.run(write_config(config | {"callback": "rules:fail_in_round_3"}, rules=PLUGINS), tmp_path / "out")
    run = fs.load_run(tmp_path / "out")
    assert (run.summary["status"], run.summary["error"], len(run.history)) == ("failed", "RuntimeError: on purpose", 3)
    assert (run.path / "checkpoints/2").is_dir()


def test_a_damaged_or_missing_checkpoint_is_named(config, tmp_path):
    run = fs.run(config, tmp_path / "out")
    (run.path / "checkpoints/4/index.json").unlink()
    with pytest.raises(fs.InputError, match="is damaged"):
        fs.run(config, run.path, {"rounds": 5})
    shutil.rmtree(run.path / "checkpoints")
    with pytest.raises(fs.InputError, match="has no checkpoint"):
        run.predict(np.zeros((1, 8, 8)))


def test_a_runs_own_config_may_be_edited_only_to_extend_it(config, tmp_path):
    path = fs.run(config, tmp_path).path / "config.yaml"
    path.write_text(path.read_text().replace("rounds: 4", "rounds: 5"))
    assert len(fs.run(path, tmp_path).history) == 6
    path.write_text(path.read_text().replace("learning_rate: 0.3", "learning_rate: 0.1"))
    with pytest.raises(fs.InputError, match="has been edited"):
        fs.run(path, tmp_path)


def test_changed_initial_weights_are_refused(config, tmp_path):
    follows = {"initial_weights": fs.run(config, tmp_path / "first").path}
    fs.run(config, tmp_path / "second", follows)
    fs.run(config, tmp_path / "first", {"rounds": 5})
    with pytest.raises(fs.InputError, match="initial weights have changed"):
        fs.run(config, tmp_path / "second", follows)


def test_a_mistake_found_in_round_0_does_not_block_the_folder(config, write_config, tmp_path):
    scores = """
        def rows(outputs, labels): return labels
        def top(outputs, labels=None, *, k): return (outputs.argsort(axis=1)[:, -k:] == labels[:, None]).any(1).mean()
    """
    path = write_config(config, scores=scores)
    with pytest.raises(fs.InputError, match="must return one number"):
        fs.run(path, tmp_path / "out", {"evaluation.metrics": ["scores:rows"]})
    final = fs.run(
        path, tmp_path / "out", {"evaluation.metrics": [{"name": "scores:top", "k": k} for k in (1, 10)]}
    ).summary["final"]
    assert (final["top(k=1)"], final["top(k=10)"]) == (final["accuracy"], 1)


def test_a_plug_in_beside_the_package_itself_uses_the_one_already_imported(config, write_config, tmp_path):
    (tmp_path / "fedjax_sim").symlink_to(Path(fs.__file__).parent)
    path = write_config(config, mine="from fedjax_sim.algorithms import fedavg\ndef rule(): return fedavg()")
    assert fs.run(path, tmp_path / "out", {"algorithm": "mine:rule"}).summary["status"] == "done"
