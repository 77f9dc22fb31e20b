"""The adapter's contract, on one small network written in each of the ways that users write them."""

import functools
from concurrent.futures import ThreadPoolExecutor

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

from fedjax_sim import InputError
from fedjax_sim.models import CNN, DNN
from fedjax_sim.models.network import Layer, adapt

pytestmark = pytest.mark.usefixtures("quick_compiling")

X = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
EXAMPLE = jax.ShapeDtypeStruct(X.shape, X.dtype)
KEY = jax.random.key(0)
WIDTH = 32


def linen_layers(x, inference):
    # The names mislead on purpose, and are not in alphabetical order.
    x = nn.BatchNorm(inference, momentum=0.5, name="dense")(nn.Dense(WIDTH, name="norm")(x))
    return nn.Dense(2, name="conv")(nn.Dropout(0.5, deterministic=inference)(x))


class TakesTrain(nn.Module):
    @nn.compact
    def __call__(self, x, *, train):
        return linen_layers(x, not train)


class TakesDeterministic(nn.Module):
    @nn.compact
    def __call__(self, x, deterministic=True):
        return linen_layers(x, deterministic)


class HasTrainingField(nn.Module):
    training: bool = True

    @nn.compact
    def __call__(self, x):
        return linen_layers(x, not self.training)


class LeavesModeOpen(nn.Module):
    @nn.compact
    def __call__(self, x):
        return linen_layers(x, None)


class OwnNorm(nnx.BatchNorm):
    def __call__(self, x):
        return super().__call__(x)


class Stock(nnx.Module):
    def __init__(self, norm=nnx.BatchNorm):
        rngs = nnx.Rngs(0)
        self.conv = nnx.Linear(WIDTH, 2, rngs=rngs)
        self.dense = norm(WIDTH, momentum=0.5, rngs=rngs)
        self.norm = nnx.Linear(3, WIDTH, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.conv(self.dropout(self.dense(self.norm(x))))


class TakesRngs(Stock):
    def __call__(self, x, train, rngs):
        x = self.dense(self.norm(x), use_running_average=not train)
        return self.conv(self.dropout(x, deterministic=not train, rngs=rngs))


@pytest.fixture(
    scope="module",
    params=[TakesTrain, TakesDeterministic, HasTrainingField, LeavesModeOpen, Stock, TakesRngs, lambda: Stock(OwnNorm)],
)
def case(request):
    network = adapt(request.param(), EXAMPLE)
    rng = np.random.default_rng(1)
    return network, jax.tree.map(lambda leaf: rng.uniform(0.5, 1, leaf.shape).astype(leaf.dtype), network.shapes)


def dense(layer, x):
    return x @ layer["kernel"] + layer["bias"]


def normalised(variables, mean, var):
    layer = variables["params"]["dense"]
    return (dense(variables["params"]["norm"], X) - mean) / np.sqrt(var + 1e-5) * layer["scale"] + layer["bias"]


def test_layers_are_found_by_type_in_call_order(case):
    network, _ = case
    assert network.layers == (Layer(("norm",), "dense"), Layer(("dense",), "batch_norm"), Layer(("conv",), "dense"))
    assert set(network.shapes) == {"params", "batch_stats"}
    assert (network.output_shape, network.feature_width, network.convolutional) == ((2,), WIDTH, False)


def test_inference_uses_the_running_statistics_and_drops_nothing(case):
    network, variables = case
    with jax.disable_jit():
        outputs, features, after = network.apply(variables, X, train=False)
    expected = normalised(variables, **variables["batch_stats"]["dense"])
    np.testing.assert_allclose(features, expected, atol=1e-5)
    np.testing.assert_allclose(outputs, dense(variables["params"]["conv"], expected), atol=1e-4)
    jax.tree.map(np.testing.assert_array_equal, after, variables)


@pytest.mark.parametrize("real", [6, 4])
def test_training_drops_units_and_takes_statistics_from_real_rows_only(case, real):
    network, variables = case
    _, features, after = network.apply(variables, X, train=True, key=KEY, mask=np.arange(6) < real)
    h = dense(variables["params"]["norm"], X[:real])
    for name, value in {"mean": h.mean(0), "var": h.var(0)}.items():
        expected = (variables["batch_stats"]["dense"][name] + value) / 2
        np.testing.assert_allclose(after["batch_stats"]["dense"][name], expected, atol=1e-5)
    kept = np.asarray(features) != 0
    assert 0.3 < kept.mean() < 0.7
    np.testing.assert_allclose(features, 2 * kept * normalised(variables, h.mean(0), h.var(0)), atol=1e-3)


def test_dropout_follows_the_key_alone_from_any_thread(case):
    network, variables = case

    def features(seed):
        return np.asarray(network.apply(variables, X, train=True, key=jax.random.PRNGKey(seed)).features)

    expected = [features(0), features(1)]
    assert not np.array_equal(*expected)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(features, [0, 1] * 2)), expected * 2)


def test_grad_in_a_vmapped_loop_agrees_with_single_steps_even_on_one_row_or_none():
    network = adapt(Stock(), EXAMPLE)

    def loss(params, variables, mask):
        out = network.apply({**variables, "params": params}, X, train=True, key=KEY, mask=mask)
        return (out.outputs**2 * mask[:, None]).sum(), out.variables

    @jax.jit
    def step(variables, mask):
        gradient, after = jax.grad(loss, has_aux=True)(variables["params"], variables, mask)
        return {**after, "params": jax.tree.map(lambda p, g: p - 0.01 * g, variables["params"], gradient)}

    def train(variables, mask):
        return jax.lax.fori_loop(0, 2, lambda _, variables: step(variables, mask), variables)

    start, masks = network.init(KEY), np.arange(6) < np.array([[4], [1], [0]])
    stacked = jax.device_get(jax.jit(jax.vmap(train, (None, 0)))(start, masks))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(stacked))
    single = step(step(start, masks[0]), masks[0])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a[0], b, atol=1e-4), stacked, single)


@functools.partial(jax.jit, static_argnums=0)
def trained_on(network, variables, x, mask):
    return network.apply(variables, x, train=True, key=KEY, mask=mask)


class Rearranged(nn.Module):
    """Batch norm on sequences (B, T, d) that the model has laid out in its own way."""

    layout: str

    @nn.compact
    def __call__(self, x, train):
        h = {"as given": x, "time first": x.swapaxes(0, 1), "folded": x.reshape(-1, 2), "pooled": x.sum(0)}[self.layout]
        return x.sum(1) + nn.BatchNorm(not train, momentum=0.0)(h).mean()


@given(
    st.sampled_from(["as given", "time first", "folded"]), st.lists(st.booleans(), min_size=4, max_size=4).filter(any)
)
def test_the_mask_finds_the_rows_wherever_they_are(layout, mask):
    x, mask = X.ravel()[:8].reshape(4, 1, 2) * np.float32([[1], [2], [3], [4]]), np.array(mask)  # as many steps as rows
    network = adapt(Rearranged(layout), jax.ShapeDtypeStruct(x.shape, x.dtype))
    variables = jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), network.shapes)
    statistics = trained_on(network, variables, x, mask).variables["batch_stats"]["BatchNorm_0"]
    np.testing.assert_allclose(statistics["mean"], x[mask].mean((0, 1)), atol=1e-5)


def test_features_of_a_time_first_layer_stay_with_their_rows():
    model = nn.Sequential([lambda x: x.swapaxes(0, 1), nn.Dense(2), lambda h: h.mean(0)])
    x = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    network = adapt(model, jax.ShapeDtypeStruct(x.shape, x.dtype))
    variables = jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), network.shapes)
    np.testing.assert_array_equal(trained_on(network, variables, x, None).features, x.reshape(2, 6))


def test_linen_variables_are_the_models_own():
    network = adapt(TakesTrain(), EXAMPLE)
    variables = network.init(KEY)
    expected = TakesTrain().apply(variables, X, train=False)
    np.testing.assert_allclose(network.apply(variables, X, train=False).outputs, expected, atol=1e-6)
    np.testing.assert_allclose(network.module(variables)(X, train=False), expected, atol=1e-6)
    other = network.init(jax.random.key(1))
    assert not np.array_equal(variables["params"]["norm"]["kernel"], other["params"]["norm"]["kernel"])


def test_an_nnx_module_gives_its_weights_and_is_never_changed():
    model = Stock()
    before = nnx.graphdef(model), jax.tree.leaves(nnx.state(model))
    network = adapt(model, EXAMPLE)
    variables = network.init(KEY)
    np.testing.assert_array_equal(variables["params"]["norm"]["kernel"], model.norm.kernel[...])
    trained = network.apply(variables, X, train=True, key=KEY).variables
    copy = network.module(trained)
    assert (type(copy), type(copy.dense)) == (Stock, nnx.BatchNorm)
    np.testing.assert_allclose(copy(X), network.apply(trained, X, train=False).outputs, atol=1e-6)
    copy.train()
    copy(X)
    assert nnx.graphdef(model) == before[0]
    assert all(now is then for now, then in zip(jax.tree.leaves(nnx.state(model)), before[1], strict=True))


def test_networks_are_shared_until_the_model_or_the_batch_changes():
    assert adapt(DNN(hidden=(4,)), EXAMPLE) is adapt(DNN(hidden=(4,)), EXAMPLE)
    assert adapt(DNN(hidden=(4,)), EXAMPLE) is not adapt(DNN(hidden=(4,)), EXAMPLE.update(shape=(6, 5)))
    model = Stock()
    first = adapt(model, EXAMPLE)
    assert adapt(model, EXAMPLE) is first
    model.conv.bias[...] = jnp.ones(2)
    second = adapt(model, EXAMPLE)
    assert [float(network.init(KEY)["params"]["conv"]["bias"][0]) for network in (first, second)] == [0, 1]
    model.dropout.rate = 0.1
    assert adapt(model, EXAMPLE) is not second


class Tokens(nn.Module):
    """Boxed weights, a scan with dropout inside, a counter, a stream of its own, and things noted about the batch."""

    @nn.compact
    def __call__(self, ids, train):
        steps = self.variable("counters", "steps", jnp.zeros, (), jnp.int32)
        steps.value += int(train)
        x = nn.Embed(9, 4, embedding_init=nn.with_partitioning(nn.initializers.ones, (None, None)))(ids)
        x = nn.RNN(nn.SimpleCell(4))(x)[:, -1] + jax.random.uniform(self.make_rng("noise"), (4,))
        self.sow("losses", "size", x.sum())
        return nn.Dense(2)(self.perturb("x", x))


def test_token_ids_and_other_collections():
    ids = np.arange(10, dtype=np.int32).reshape(2, 5) % 9
    network = adapt(Tokens(), jax.ShapeDtypeStruct(ids.shape, ids.dtype))
    assert set(network.shapes) == {"params", "counters"}
    assert network.shapes["params"]["Embed_0"]["embedding"].shape == (9, 4)
    assert [layer.kind for layer in network.layers] == ["other", "other", "dense", "dense", "dense"]  # itself first
    variables = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), network.shapes)
    _, features, after = jax.jit(lambda v: network.apply(v, ids, train=True, key=KEY))(variables)
    assert features.shape == (2, 4)
    assert (after["counters"]["steps"], after["counters"]["steps"].dtype) == (1, np.int32)


class Stack(nnx.Module):
    """Layers in a list, a constant, a variable of its own kind, a shared layer and one that is never called."""

    def __init__(self):
        rngs = nnx.Rngs(0)
        self.layers = nnx.data([nnx.Linear(3, WIDTH, rngs=rngs), nnx.Linear(WIDTH, 2, use_bias=False, rngs=rngs)])
        self.last, self.unused = self.layers[1], nnx.Linear(3, WIDTH, rngs=rngs)
        self.offset, self.steps = jnp.ones(2), nnx.Variable(jnp.zeros((), jnp.int32))

    def __call__(self, x):
        self.steps[...] += 1
        self.seen = nnx.Intermediate(x)
        return self.last(self.layers[0](x)) + self.offset


def test_nnx_containers_constants_and_other_variables():
    network = adapt(Stack(), EXAMPLE)
    assert [layer.path for layer in network.layers] == [("unused",), (), ("layers", "0"), ("last",)]
    variables = network.init(KEY)
    outputs, _, after = network.apply(variables, X, train=True)
    p = variables["params"]
    np.testing.assert_allclose(outputs, dense(p["layers"]["0"], X) @ p["last"]["kernel"] + 1, atol=1e-5)
    assert after["state"] == {"steps": 1}


@pytest.mark.parametrize("transform", [nn.remat, nn.jit])
def test_batch_norm_inside_a_linen_transform_gets_each_calls_own_mask(transform):
    class Block(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(2)(nn.BatchNorm(momentum=0.0)(x))

    network = adapt(nn.Sequential([transform(Block)()]), EXAMPLE)
    variables = jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), network.shapes)
    assert [layer.kind for layer in network.layers] == ["batch_norm", "dense"]
    for real in (2, 5):
        _, features, after = network.apply(variables, X, train=True, mask=np.arange(6) < real)
        np.testing.assert_allclose(jax.tree.leaves(after["batch_stats"])[0], X[:real].mean(0), atol=1e-6)
        assert features is None


def test_nnx_layers_stacked_under_scan_get_their_own_dropout_and_the_mask():
    class Block(nnx.Module):
        def __init__(self, rngs):
            self.norm, self.dropout = nnx.BatchNorm(3, momentum=0.0, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    class Scanned(nnx.Module):
        def __init__(self):
            self.blocks = nnx.vmap(lambda key: Block(nnx.Rngs(key)))(jax.random.split(jax.random.key(0)))

        def __call__(self, x):
            each = nnx.scan(lambda x, block: (x, block.dropout(block.norm(x))))(x, self.blocks)[1]
            return each.swapaxes(0, 1)

    network = adapt(Scanned(), EXAMPLE)
    assert network.layers == (Layer(("blocks", "norm"), "batch_norm"),)
    outputs, _, after = jax.device_get(trained_on(network, network.init(KEY), X, np.arange(6) < 4))
    np.testing.assert_allclose(after["batch_stats"]["blocks"]["norm"]["mean"], [X[:4].mean(0)] * 2, atol=1e-6)
    assert not np.array_equal(outputs[:, 0], outputs[:, 1])


def test_activations_count_the_input_and_each_product_twice():
    network = adapt(CNN(), jax.ShapeDtypeStruct((5, 28, 28, 1), np.float32))
    products = 26 * 26 * 32 + 13 * 13 * 32 + 11 * 11 * 64 + 5 * 5 * 64 + 3 * 3 * 64 + 64 + 10
    assert (network.convolutional, network.activations) == (True, 784 + 2 * products)


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [
        (
            Stock,
            (6, 5),
            r"Stock does not fit .* \(6, 5\) and type float32: .*\(5,\) and \(3,\).*line \d+ of .*test_network",
        ),
        (lambda: nn.Embed(4, 4), (6, 5), "float32: Input type must be an integer"),
        (lambda: nn.Conv(4, (3, 3), padding="VALID"), (6, 2, 2, 1), r"shrink to nothing, shape \(6, 0, 0, 4\)"),
        (lambda: nn.Sequential([nn.Dense(2), jnp.ravel]), (6, 3), r"a row for each input.*shape \(12,\)"),
        (lambda: nn.Sequential([nn.Dense(2), lambda x: (x, x)]), (6, 3), "returns a tuple"),
        (lambda: nn.Sequential([nn.relu]), (6, 3), "no parameters"),
        (lambda: Rearranged("pooled"), (4, 3, 2), "padding cannot be kept out of the batch norm BatchNorm_0"),
        (lambda: CNN, (6, 3), r"pass an instance, as in CNN\(...\)"),
        (lambda: "cnn", (6, 3), "Linen or NNX module, but it is a str"),
    ],
)
def test_a_model_that_cannot_work_is_refused_with_the_cause(model, shape, message):
    with pytest.raises(InputError, match=message):
        adapt(model(), jax.ShapeDtypeStruct(shape, np.float32))
