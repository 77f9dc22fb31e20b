# Label skew on the tabular data.
extends: _levels.yaml
partition.name: label_dirichlet
model: dnn
sweep.dataset:
  - {label: physionet, data.name: physionet}
  - {label: covtype, data.name: covtype}
