# Claim 1: label skew costs accuracy in two stages, beyond HD 0.5 and beyond 0.75. The study loses under a point up to
# 0.5, and more than one in each later step, so one point is the margin.
extends: _settled.yaml
sweep.method: [{label: FedAvg}]
sweep.level:
  - {label: 0, partition.hd: 0}
  - {label: 0.5, partition.hd: 0.5}
  - {label: 0.75, partition.hd: 0.75}
  - {label: 0.9, partition.hd: 0.9}
claims:
  - {method: 0.5, matches: 0, within: 0.01}
  - {method: 0.5, beats: 0.75, by: 0.01}
  - {method: 0.75, beats: 0.9, by: 0.01}
