"""FedJAX as a contestant: its FedAvg with a Haiku model, on its default backend. usage: with_fedjax.py WORKLOAD FILE"""

import functools
import sys
from importlib.metadata import version

import fedjax
import haiku as hk
import jax
import numpy as np
from workloads import TEST_BATCH, WORKLOADS, serve

jax.tree_map = jax.tree.map  # FedJAX 0.0.17 calls a name that JAX has since removed
GLOROT = hk.initializers.VarianceScaling(1.0, "fan_avg", "uniform")


def logits(model: str, classes: int, batch: dict[str, jax.Array]) -> jax.Array:
    x = batch["x"]
    if model == "cnn":
        for channels, pooled in (32, True), (64, True), (64, False):
            x = jax.nn.relu(hk.Conv2D(channels, 3, padding="VALID", w_init=GLOROT)(x))
            x = hk.max_pool(x, (2, 2, 1), (2, 2, 1), "VALID") if pooled else x
    hidden = {"cnn": [64], "dnn": [500, 500, 500], "linear": []}[model]
    return hk.nets.MLP([*hidden, classes], w_init=GLOROT)(x.reshape(len(x), -1))


def examples(x: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
    return {"x": x / np.float32(255) if x.dtype == np.uint8 else x, "y": y.astype(np.int32)}


def main(name: str, file: str) -> None:
    workload = WORKLOADS[name]
    with np.load(file) as arrays:
        x, y, cuts = arrays["x_train"], arrays["y_train"], np.cumsum(arrays["sizes"])[:-1]
        test = examples(arrays["x_test"], arrays["y_test"])
    clients = {b"%d" % k: client for k, client in enumerate(map(examples, np.split(x, cuts), np.split(y, cuts)))}
    sampler = fedjax.client_samplers.UniformGetClientSampler(fedjax.InMemoryFederatedData(clients), workload.cohort, 0)
    test_batches = list(fedjax.ClientDataset(test).padded_batch(batch_size=TEST_BATCH))
    model = fedjax.create_model_from_haiku(
        transformed_forward_pass=hk.transform(functools.partial(logits, workload.model, int(y.max()) + 1)),
        sample_batch=jax.device_put(test_batches[0]),
        train_loss=lambda batch, outputs: fedjax.metrics.unreduced_cross_entropy_loss(batch["y"], outputs),
        eval_metrics={"accuracy": fedjax.metrics.Accuracy()},
    )
    # It takes as many steps as the others, but fills a client's last batch with rows that it has already seen.
    algorithm = fedjax.algorithms.fed_avg.federated_averaging(
        grad_fn=fedjax.model_grad(model),
        client_optimizer=getattr(fedjax.optimizers, workload.optimizer)(workload.learning_rate),
        server_optimizer=fedjax.optimizers.sgd(1.0),
        client_batch_hparams=fedjax.ShuffleRepeatBatchHParams(batch_size=workload.batch_size, num_epochs=1),
    )
    state = algorithm.init(model.init(jax.random.PRNGKey(0)))

    def play_round() -> float:
        nonlocal state
        state, _ = algorithm.apply(state, sampler.sample())
        return float(fedjax.evaluate_model(model, state.params, test_batches)["accuracy"])

    parameters = sum(leaf.size for leaf in jax.tree.leaves(state.params))
    serve(play_round, {"version": f"FedJAX {version('fedjax')} on JAX {jax.__version__}", "parameters": parameters})


if __name__ == "__main__":
    main(*sys.argv[1:])
