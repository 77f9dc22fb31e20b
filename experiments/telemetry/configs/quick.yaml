# A few minutes' look at the three Cassandra runs: one seed, three epochs.
extends: cassandra_federated.yaml
rounds: 3
evaluation.every: 1
sweep.seed: [0]
sweep.scale: null
