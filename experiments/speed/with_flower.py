"""Flower as a contestant: its FedAvg strategy on Ray, with one single-threaded PyTorch client per core.

usage: with_flower.py WORKLOAD FILE, in a network namespace that has only loopback, as benchmark.py starts it.
"""

import os
import socket
import sys
import tempfile
from pathlib import Path

from workloads import TEST_BATCH, cores, serve


def keep_offline(home: str) -> None:
    """Flower and Ray both report their use, and Ray asks the clouds' metadata addresses where it is running."""
    if any(interface != "lo" for _, interface in socket.if_nameindex()):
        sys.exit("Ray contacts outside addresses, so Flower runs only where loopback is the one network interface")
    os.environ["FLWR_TELEMETRY_ENABLED"] = os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too, this makes Ray's address the loopback one
    # Usage statistics or not, only a cluster config in the home folder stops the metadata queries.
    os.environ["HOME"] = os.environ["RAY_TMPDIR"] = home
    Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")


def simulate(name: str, file: str) -> None:
    # Ray's processes print to the standard output that they inherit, which must carry nothing but answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.environ.setdefault("FLWR_LOG_LEVEL", "ERROR")
    # The benchmark suspends these processes between turns, which Ray must not take for a dead node.
    os.environ["RAY_health_check_failure_threshold"] = "1000000"  # noqa: SIM112

    # Flower and Ray read the environment as they are imported.
    import flwr
    import ray
    import stock_torch
    import torch
    from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import Grid, ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    client_app, server_app = ClientApp(), ServerApp()
    workload = stock_torch.load(name, file).workload

    @client_app.train()
    def train(message: Message, context: Context) -> Message:
        torch.set_num_threads(1)
        task = stock_torch.load(name, file)
        model = task.model.train()
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        optimizer = task.optimizer(model.parameters(), lr=workload.learning_rate)
        inputs, labels = task.shuffled(context.node_config["partition-id"])
        for x, y in zip(inputs.split(workload.batch_size), labels.split(workload.batch_size), strict=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        content = RecordDict({"arrays": ArrayRecord(model.state_dict())})
        content["metrics"] = MetricRecord({"num-examples": len(labels)})
        return Message(content, reply_to=message)

    @server_app.main()
    def coordinate(grid: Grid, context: Context) -> None:
        task = stock_torch.load(name, file)
        model, (x_test, y_test) = task.model.eval(), task.test
        strategy = FedAvg(
            fraction_train=workload.cohort / workload.clients,
            fraction_evaluate=0.0,
            min_train_nodes=workload.cohort,
            min_available_nodes=workload.clients,
            train_metrics_aggr_fn=lambda replies, _: MetricRecord({"replies": len(replies)}),
        )

        def play_round() -> float:
            result = strategy.start(grid, ArrayRecord(model.state_dict()), num_rounds=1)
            # Flower goes on without the clients that failed, which would pass for speed.
            if result.train_metrics_clientapp.get(1, {}).get("replies") != workload.cohort:
                raise RuntimeError("a client failed; set FLWR_LOG_LEVEL=INFO to see why")
            model.load_state_dict(result.arrays.to_torch_state_dict())
            with torch.inference_mode():
                guesses = torch.cat([model(x).argmax(1) for x in x_test.split(TEST_BATCH)])
            return float((guesses == y_test).sum()) / len(y_test)

        serve(play_round, {"version": f"Flower {flwr.__version__} on Ray {ray.__version__}", **task.facts}, answers)

    backend = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0},
        "init_args": {"num_cpus": cores(), "include_dashboard": False, "_node_ip_address": "127.0.0.1"},
    }
    run_simulation(server_app, client_app, workload.clients, backend_config=backend)


def main(name: str, file: str) -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        keep_offline(home)
        simulate(name, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
