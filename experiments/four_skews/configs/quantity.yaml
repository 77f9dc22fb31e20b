# Quantity skew by MinSize-Dirichlet. A level is the nominal distance between the clients' sizes.
extends: histogram.yaml
partition.name: quantity_dirichlet
sweep.level:
  - {label: 0, partition.alpha: 1000}
  - {label: 0.1, partition.alpha: 0.7}
  - {label: 0.17, partition.alpha: 0.02}
