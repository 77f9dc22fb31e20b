# Delehouzée et al.: four algorithms on chest X-rays in five hospitals. Hospitals count from 0 here, and from 1 there.
data: pneumoniamnist
partition: {name: proportions, clients: 5}
model: cnn
client:
  optimizer: {name: sgd, learning_rate: 0.01}  # the rate and the batch size are not stated
  epochs: 5
  batch_size: 64
rounds: 100
evaluation: {positive_class: pneumonia}
sweep:
  seed: [0, 1, 2, 3, 4]
  configuration:
    - {label: 1}
    - {label: 2, partition.sizes: [827, 940, 1043, 1160, 1246]}
    - {label: 3, partition.sizes: [5, 45, 40, 5, 5]}
    - {label: 4, partition.mix: {0: {normal: 0.39}, 1: {normal: 0.17}}}
    - {label: 5, partition.mix: {1: {normal: 0.75}}}
    - label: 6
      corrupt:
        - {name: noise, client: 0, variance: 0.002}
        - {name: noise, client: 1, variance: 0.005}
    - label: 7
      corrupt:
        - {name: noise, client: 0, variance: 0.005}
        - {name: noise, client: 1, variance: 0.01}
        - {name: blur, client: 2, size: 5, sigma: 1.1}
  method:
    # The study reports the best μ and q without naming them. These two are our choice, made before any run.
    - {label: FedAvg}
    - {label: FedProx, algorithm: {name: fedprox, mu: 0.1}}
    - {label: qFedAvg, algorithm: {name: qfedavg, q: 1e-5}}
    - {label: SCAFFOLD, algorithm: scaffold, weighting: uniform}
    # The rest of its grids.
    - {label: FedProx 0.5, algorithm: {name: fedprox, mu: 0.5}}
    - {label: FedProx 1, algorithm: {name: fedprox, mu: 1}}
    - {label: qFedAvg 1e-4, algorithm: {name: qfedavg, q: 1e-4}}
    - {label: qFedAvg 1e-6, algorithm: {name: qfedavg, q: 1e-6}}
