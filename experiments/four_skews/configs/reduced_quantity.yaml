# Every client keeps a few rows of each class, so 6,000 rows reach 0.158 at most, and not the study's 0.17.
extends: _reduced.yaml
partition.name: quantity_dirichlet
sweep.level:
  - {label: 0, partition.hd: 0}
  - {label: 0.1, partition.hd: 0.1}
  - {label: 0.155, partition.hd: 0.155}
