# Label skew on the ten-class images. A level is the nominal Hellinger distance; the study gives the first and last α.
extends: _common.yaml
partition.name: label_dirichlet
model: cnn
sweep.dataset:
  - {label: fashion_mnist, data.name: fashion_mnist}
  - {label: cifar10, data.name: cifar10}
sweep.level:
  - {label: 0, partition.alpha: 1000}
  - {label: 0.25, partition.alpha: 6}
  - {label: 0.5, partition.alpha: 1.2}
  - {label: 0.75, partition.alpha: 0.28}
  - {label: 0.9, partition.alpha: 0.03}
