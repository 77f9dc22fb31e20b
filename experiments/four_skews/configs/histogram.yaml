# Feature skew by Hist-Dirichlet.
extends: _levels.yaml
partition.name: hist_dirichlet
sweep.dataset:
  - {label: fashion_mnist, data.name: fashion_mnist, model.name: cnn}
  - {label: cifar10, data.name: cifar10, model.name: cnn}
  - {label: physionet, data.name: physionet, model.name: dnn}
  - {label: covtype, data.name: covtype, model.name: dnn}
