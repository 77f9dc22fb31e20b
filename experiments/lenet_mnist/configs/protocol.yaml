# Asl Nemati et al. (2025): FedAvg, FedProx and MOON on MNIST. The model, the split and the cohort are not stated:
# they are the defaults of FL-bench, on which the study was built.
data: {name: mnist, normalise: {mean: 0.1307, sd: 0.3081}}
partition: {name: iid, clients: 50}
model: lenet5
selection: {name: uniform, fraction: 0.1}
client:
  optimizer: {name: sgd, learning_rate: 0.01}
  epochs: 20
  batch_size: 32
rounds: 50  # the study says both 50 and 100
sweep:
  seed: [0, 1, 2, 3, 4]
  split:
    - {label: IID}
    - {label: non-IID, partition: {name: label_dirichlet, alpha: 0.1, balance: false}}
  method:
    - {label: FedAvg}
    - {label: FedProx, algorithm: {name: fedprox, mu: 0.1}}
    - {label: MOON, algorithm: {name: moon, mu: 5, temperature: 0.5}}
