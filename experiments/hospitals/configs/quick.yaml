# A few minutes' look: one seed, two algorithms, and far fewer steps at a higher rate.
extends: protocol.yaml
client.optimizer.learning_rate: 0.1
client.epochs: 2
rounds: 6
sweep.seed: [0]
sweep.method: [{label: FedAvg}, {label: FedProx, algorithm: {name: fedprox, mu: 0.1}}]
