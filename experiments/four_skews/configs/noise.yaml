# Feature skew by Gaussian noise. The study gives its four levels as distances (0, 0.35, 0.75, 0.9) but no σ, and that
# distance depends on the histograms' bins. A level here is σ, so these rows do not match the study's one by one.
extends: histogram.yaml
partition.name: gaussian_noise
sweep.level:
  - {label: 0, partition.sigma: 0}
  - {label: 0.1, partition.sigma: 0.1}
  - {label: 0.5, partition.sigma: 0.5}
  - {label: 1, partition.sigma: 1}
