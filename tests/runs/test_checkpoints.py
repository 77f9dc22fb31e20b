"""A checkpoint gives back what it was given, and writes, keeps and reads no more than it must."""

import os
import shutil
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedjax_sim as fs
from fedjax_sim.algorithms import Jobs
from fedjax_sim.engine.executor._program import Memory
from fedjax_sim.runs import checkpoints
from fedjax_sim.runs.checkpoints import _memories


@pytest.fixture(scope="module")
def initial(federation):
    return fs.Simulation(federation, fs.models.Linear(3)).init()


def memory(client, version, size=4):
    return Memory({"c": np.full(size, version, np.float32), "id": np.array(client)}, {}, ())


def array_files(run):
    return {path.name: path.stat().st_size for path in run.glob("checkpoints/arrays/*")}


def same(a, b):
    if isinstance(a, dict):
        return type(b) is dict and same([*a.items()], [*b.items()])
    if isinstance(a, list | tuple):
        return type(a) is type(b) and len(a) == len(b) and all(map(same, a, b))
    if hasattr(a, "dtype"):
        a, b = (jax.random.key_data(x) if "key" in str(x.dtype) else x for x in (a, b))
        return (type(a), a.dtype, a.shape, a.tobytes()) == (type(b), b.dtype, b.shape, b.tobytes())
    return repr(a) == repr(b)


ARRAYS = [
    lambda: np.arange(6.0).reshape(2, 3).T,
    lambda: np.zeros((0, 3), bool),
    lambda: np.array(["late", "lost"]),
    lambda: np.array(3, ">i2"),
    lambda: np.float32(0.1),
    lambda: jnp.arange(3, dtype=jnp.bfloat16),
    lambda: jax.random.key(7, impl="rbg"),
]
NESTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(ARRAYS).map(lambda make: make()),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.integers(0, 2) | st.sampled_from(["0", "a/b", ""]), inner)
        | inner.map(lambda one: Jobs(*[one] * len(Jobs._fields)))
    ),
    max_leaves=8,
)


@given(NESTS)
def test_any_protocol_state_comes_back_as_it_was(initial, tmp_path_factory, nest):
    run, everything = tmp_path_factory.mktemp("run"), [nest, [make() for make in ARRAYS]]
    checkpoints.Saver(run).save(initial._replace(protocol=everything), None, [], {})
    assert same(checkpoints.restore(run).state(initial, memory(0, 0)).protocol, everything)


def test_a_model_that_occurs_many_times_is_saved_once_and_comes_back_as_one(initial, tmp_path):
    old = {"w": np.ones(10_000, np.float32)}
    state = initial._replace(protocol={np.int64(3): (old, initial.variables, old, dict(old)), "again": [old] * 50})
    checkpoints.Saver(tmp_path).save(state, None, [], {})
    back = checkpoints.restore(tmp_path).state(initial, memory(0, 0))
    first, current, second, equal = back.protocol[3]
    assert first is second is back.protocol["again"][49] is not equal
    assert current is back.variables is not initial.variables
    assert sum(array_files(tmp_path).values()) < 45_000


@pytest.mark.parametrize("odd", [{1}, "text", np.array([None]), {(1, 2): 0}])
def test_anything_else_in_a_protocols_state_is_refused_by_its_path(initial, tmp_path, odd):
    with pytest.raises(fs.InputError, match=r"the protocol's state\['queue'\]\[1\] "):
        checkpoints.Saver(tmp_path).save(initial._replace(protocol={"queue": [0, odd]}), None, [], {})
    assert checkpoints.restore(tmp_path) is None


@given(st.lists(st.tuples(st.sets(st.integers(0, 19)), st.booleans(), st.booleans()), min_size=1, max_size=8))
def test_memories_come_back_after_any_changes_and_dead_ones_do_not_pile_up(initial, tmp_path_factory, steps):
    run, state, best = tmp_path_factory.mktemp("run"), initial, None
    saver = checkpoints.Saver(run)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_memories, "PACK_BYTES", 5 * 4008)
        patch.setattr(_memories, "_MOST_SMALL_PACKS", 2)
        for round, (changed, improved, resumed) in enumerate(steps, 1):
            new = {client: memory(client, round, 1000) for client in changed}
            state = state._replace(round=round, memories=dict(sorted((state.memories | new).items())))
            best = state if improved else best
            saver.save(state, best, [], {})
            checkpoint = checkpoints.restore(run)
            back = checkpoint.latest_and_best(initial, memory(0, 0))
            assert same([one and one.memories for one in back], [one and one.memories for one in (state, best)])
            alive = {id(one) for kept in back if kept for one in kept.memories.values()}
            assert len(alive) == len({id(one) for kept in (state, best) if kept for one in kept.memories.values()})
            assert sum(array_files(run).values()) < 2 * 4008 * len(alive) + 3000
            if resumed:
                (state, best), saver = back, checkpoints.Saver(run, checkpoint)


@pytest.mark.parametrize(("clients", "size"), [(24, 2**18), (3000, 2**11)])
def test_a_save_and_a_resume_copy_little_and_only_changed_memories_are_written(initial, tmp_path, clients, size):
    def added_by(action):
        tracemalloc.start()
        try:
            return action(), tracemalloc.get_traced_memory()[1] / (4 * clients * size)
        finally:
            tracemalloc.stop()

    per_client = np.ones((clients, size), np.float32)
    initial = initial._replace(aggregator=per_client)
    state = initial._replace(round=1, memories={k: memory(k, 1, size) for k in range(clients)})
    assert added_by(lambda: checkpoints.Saver(tmp_path).save(state, None, [], {}))[1] < 0.1
    checkpoint, share = added_by(lambda: checkpoints.restore(tmp_path))
    assert share < 0.01
    assert added_by(lambda: checkpoint.state(initial, memory(0, 0), only=[5]))[1] < 1.1
    state, share = added_by(lambda: checkpoint.state(initial, memory(0, 0)))
    assert 2 < share < 2.25  # the memories, and the aggregator's state

    saver = checkpoints.Saver(tmp_path, checkpoint)
    for round in (2, 3):
        before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("checkpoints/arrays/*")}
        state = state._replace(round=round, memories=state.memories | {round: memory(round, 2, size)})
        saver.save(state._replace(aggregator=None), None, [], {})
        written = [
            path for path in tmp_path.glob("checkpoints/arrays/*") if path.stat().st_mtime_ns != before.get(path)
        ]
        assert 4 * size < sum(path.stat().st_size for path in written) < 4 * size + 16 * clients + 1000


def test_the_folder_holds_a_whole_checkpoint_at_every_step_of_a_save(initial, tmp_path, monkeypatch):
    states = {t: initial._replace(round=t, memories={k: memory(k, t) for k in range(3)}) for t in (1, 2, 3)}
    saver, copies = checkpoints.Saver(tmp_path / "run"), []
    saver.save(states[1], None, [], {})
    with monkeypatch.context() as patch:
        patch.setattr(
            os, "fsync", lambda _: copies.append(shutil.copytree(tmp_path / "run", tmp_path / str(len(copies))))
        )
        saver.save(states[2], None, [], {})
    saver.save(states[3], None, [], {})
    rounds = set()
    for copy in copies:
        checkpoint = checkpoints.restore(copy)
        state = checkpoint.state(initial, memory(0, 0))
        assert same(state.memories, states[state.round].memories)
        rounds.add(state.round)
        checkpoints.Saver(copy, checkpoint).save(states[3], None, [], {})
        assert (array_files(copy), len([*copy.glob("checkpoints/*")])) == (array_files(tmp_path / "run"), 3)
    assert rounds == {1, 2}


def test_a_run_that_has_gone_on_since_it_was_opened_is_not_called_damaged(config, tmp_path):
    run = fs.run(config, tmp_path, {"algorithm": "local", "rounds": 1})
    run.client_variables(0)
    fs.run(config, tmp_path, {"algorithm": "local", "rounds": 2})
    with pytest.raises(fs.InputError, match="load it again"):
        run.client_variables(1)


def test_the_memory_check_counts_the_best_state_that_early_stopping_holds(federation, monkeypatch):
    clients, model = fs.partition.hold_out(federation, validation=0.25), fs.models.DNN(3, hidden=(1000, 1000))
    monkeypatch.setattr("fedjax_sim.engine.budget._available", lambda: 80e6)  # each of 6 memories takes 4 MB

    def stop(row, state):
        raise InterruptedError

    settings = {"optimizer": optax.sgd(0.1), "rounds": 9, "threads": 1, "width": 1, "callback": stop}
    with pytest.raises(InterruptedError):
        fs.simulate(clients, model, fs.algorithms.scaffold(), **settings)
    with pytest.raises(fs.InputError, match="what the clients keep"):
        fs.simulate(clients, model, fs.algorithms.scaffold(), patience=2, **settings)
