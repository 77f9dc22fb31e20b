# Centralised training: a round is one epoch on the pooled rows.
extends: _common.yaml
partition.name: iid
sweep.method: [{label: Centralised, algorithm: centralised, client.epochs: 1}]
sweep.dataset:
  - {label: fashion_mnist, data.name: fashion_mnist, model.name: cnn}
  - {label: cifar10, data.name: cifar10, model.name: cnn}
  - {label: cifar100, data.name: cifar100, model.name: resnet9, rounds: 100}
  - {label: physionet, data.name: physionet, model.name: dnn}
  - {label: covtype, data.name: covtype, model.name: dnn}
  - {label: mhealth, data.name: mhealth, data.split: stratified, model.name: dnn}
