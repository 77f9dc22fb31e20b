# Stage 1 on the stand-in traces.
extends: [cassandra_alone.yaml, _kth.yaml]
sweep.operation: null
sweep.train:
  - {label: trace5, data.train_on: [trace5], data.test_on: [trace5]}
  - {label: trace6, data.train_on: [trace6], data.test_on: [trace6]}
  - {label: trace8, data.train_on: [trace8], data.test_on: [trace8]}
