# Stage 1: a model for each run of the Cassandra ring, for each operation and labelling.
extends: [_common.yaml, _cassandra.yaml]
algorithm: centralised
sweep.seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
sweep.train:
  - {label: t100, data.train_on: [t100]}
  - {label: t300, data.train_on: [t300]}
  - {label: t500, data.train_on: [t500]}
sweep.operation: [{label: read, data.operation: read}, {label: write, data.operation: write}]
sweep.labelling:
  - {label: cumulative, data.labelling: cumulative}
  - {label: drained, data.labelling: drained}
  - {label: windowed, data.labelling: windowed}
