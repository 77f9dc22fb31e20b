# As cassandra_federated.yaml, with the authors' settings and their proximal term.
extends: [cassandra_federated.yaml, _authors.yaml]
algorithm: {name: "authors:fedprox", mu: 0.05}
client.optimizer: {name: "authors:adamw", learning_rate: 1e-4, weight_decay: 1e-3, steps: 1350}
client.schedule: null
sweep.scale: [{label: pooled}]
