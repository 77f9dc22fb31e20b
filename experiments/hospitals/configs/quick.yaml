# A few minutes' look: one seed, two algorithms and a twentieth of the rounds.
extends: protocol.yaml
rounds: 5
sweep.seed: [0]
sweep.method: [{label: FedAvg}, {label: FedProx, algorithm: {name: fedprox, mu: 0.1}}]
