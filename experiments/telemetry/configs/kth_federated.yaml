# Stage 3 on the stand-in traces.
extends: [cassandra_federated.yaml, _kth.yaml]
sweep.train:
  - {label: trace5+trace6+trace8, data.train_on: [trace5, trace6, trace8], data.test_on: [trace5, trace6, trace8]}
  - {label: trace5+trace6, data.train_on: [trace5, trace6], data.test_on: [trace5, trace6]}
  - {label: trace5+trace8, data.train_on: [trace5, trace8], data.test_on: [trace5, trace8]}
  - {label: trace6+trace8, data.train_on: [trace6, trace8], data.test_on: [trace6, trace8]}
