# Stage 3: FedProx over all three runs and over each pair. Each member's score is in clients.csv.
extends: [_common.yaml, _cassandra.yaml]
algorithm: {name: fedprox, mu: 0.01}
sweep.seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
sweep.train:
  - {label: t100+t300+t500, data.train_on: [t100, t300, t500]}
  - {label: t100+t300, data.train_on: [t100, t300]}
  - {label: t100+t500, data.train_on: [t100, t500]}
  - {label: t300+t500, data.train_on: [t300, t500]}
sweep.scale: [{label: pooled}, {label: per_client, data.scale: per_client}]  # the second is not in the study
