extends: _settled.yaml
sweep.level: [{label: 0.9, partition.hd: 0.9}]
tune.FedProx: {algorithm.mu: [0.001, 0.01, 0.1]}
tune.MOON: {algorithm.mu: [0.1, 1, 10]}
claims:
  # 3: Rand, POC and MOON suffer most under high label skew.
  - {method: FedAvg, beats: Rand}
  - {method: FedAvg, beats: POC}
  - {method: FedAvg, beats: MOON}
  # 17: FedProx suits images.
  - {method: FedProx, beats: FedAvg}
