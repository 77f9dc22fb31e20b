# Metta and Tulasi (2025): FedAvg and FedProx on 15 % of EMNIST Balanced.
data: {name: emnist, train_size: 16920, normalise: {mean: 0.1307, sd: 0.3081}}
partition: {name: iid, clients: 40}
model: small_cnn
selection: {name: uniform, fraction: 0.25}
client:
  optimizer: {name: sgd, learning_rate: 0.01, momentum: 0.9}
  epochs: 1
  batch_size: 32  # not stated
rounds: 60
sweep:
  seed: [0, 1, 2, 3, 4]
  split:
    - {label: IID}
    - {label: non-IID, partition: {name: label_dirichlet, alpha: 0.1, balance: false}}
  method:
    - {label: FedAvg}
    - {label: FedProx, algorithm: {name: fedprox, mu: 0.01}}
