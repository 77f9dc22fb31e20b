# As cassandra_alone.yaml, with the authors' settings. Training alone, like a federation, is 20 rounds of 5 epochs.
extends: [cassandra_alone.yaml, _authors.yaml]
algorithm: {name: fedavg}
client.keep_optimizer: true
