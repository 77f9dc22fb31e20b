# Five levels of skew, each a target for the partition's own Hellinger distance.
extends: _common.yaml
sweep.level:
  - {label: 0, partition.hd: 0}
  - {label: 0.25, partition.hd: 0.25}
  - {label: 0.5, partition.hd: 0.5}
  - {label: 0.75, partition.hd: 0.75}
  - {label: 0.9, partition.hd: 0.9}
