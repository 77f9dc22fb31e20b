# FedProx's experiment with stragglers (Li et al. 2020), on its synthetic data. It needs no download.
#   fedjax-sim sweep configs/stragglers.yaml --out out/stragglers && fedjax-sim report out/stragglers --metric loss

data: {name: synthetic, alpha: 1, beta: 1}
partition: {name: natural, column: device}
model: {name: linear}
selection: {name: uniform, fraction: 0.33}        # 10 of the 30 devices
protocol: {name: synchronous}
client:
  optimizer: {name: sgd, learning_rate: 0.01}
  epochs: 20
  batch_size: 10
rounds: 200

sweep:
  protocol.stragglers: [0, 0.5, 0.9]
  method:                                         # all three meet the same stragglers
    - {label: FedAvg}                             # drops their work
    - {label: FedProx μ = 0, protocol.late: partial}
    - {label: FedProx μ = 1, protocol.late: partial, algorithm: {name: fedprox, mu: 1}}
  seed: [0, 1, 2, 3, 4]
