# Not in the study. FL-bench's MOON runs its two frozen models on each batch's statistics, and ours on their stored
# ones. Without batch norm there is no such difference.
extends: protocol.yaml
model.batch_norm: false
sweep.seed: [0]
sweep.split: [{label: non-IID, partition: {name: label_dirichlet, alpha: 0.1, balance: false}}]
sweep.method:
  - {label: FedAvg}
  - {label: MOON, algorithm: {name: moon, mu: 5, temperature: 0.5}}
