# A level is σ.
extends: _reduced.yaml
partition.name: gaussian_noise
sweep.level:
  - {label: 0, partition.sigma: 0}
  - {label: 0.1, partition.sigma: 0.1}
  - {label: 0.5, partition.sigma: 0.5}
  - {label: 1, partition.sigma: 1}
