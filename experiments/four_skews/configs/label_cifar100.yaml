# Label skew on CIFAR-100, where every method gets 100 rounds.
extends: _levels.yaml
partition.name: label_dirichlet
model: resnet9
rounds: 100
sweep.dataset: [{label: cifar100, data.name: cifar100}]
