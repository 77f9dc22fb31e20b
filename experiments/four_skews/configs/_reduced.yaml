# The reduced protocol: 6,000 rows, and a twentieth of the passes over them. Its numbers do not compare with the study's.
extends: _levels.yaml
data: {train_size: 6000, test_size: 2000}
client.epochs: 2
client.batch_size: 32
rounds: 10
sweep.seed: [0, 1, 2]
sweep.method:
  - {label: FedAvg}
  - {label: Rand, algorithm: {name: rand, fraction: 0.7}}
  - {label: FedProx, algorithm: {name: fedprox, mu: 0.01}}
  - {label: POC, algorithm: {name: poc, fraction: 0.5, d: 18}}
  - {label: MOON, algorithm: {name: moon, mu: 0.1}, model.head: true}
sweep.dataset:
  - {label: fashion_mnist, data.name: fashion_mnist, model.name: cnn}
  - {label: covtype, data.name: covtype, data.fit_before_subsample: true, model.name: dnn}
