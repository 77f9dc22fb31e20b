# Under label skew, how do SCAFFOLD and FedProx compare with FedAvg? Short runs on bundled digits, with no download.
#   fedjax-sim sweep configs/demo.yaml --out out/demo && fedjax-sim report out/demo

data: {name: digits}                              # `fedjax-sim list` shows every name and its options
partition: {name: label_dirichlet, clients: 10}   # how the training rows are dealt to clients
holdout: {validation: 0.2}                        # the rows that tuning may look at
model: {name: linear}
client:                                           # what each client does in a round
  optimizer: {name: sgd, learning_rate: 0.5}      # any Optax optimiser, with its own argument names
  epochs: 5
  batch_size: 16
rounds: 10
evaluation: {every: 2}

sweep:                                            # the axes multiply
  partition.hd: [0.25, 0.9]                       # Hellinger distance: 0 is IID, 1 is disjoint classes
  algorithm: [fedavg, {name: fedprox, mu: 0.01}, scaffold]
tune:                                             # a grid whose winner is at its edge is widened
  all: {client.optimizer.learning_rate: [0.25, 1, 4]}

claims:                                           # the sweep adds fresh seeds until each is settled
  - {method: scaffold, beats: fedavg}
  - {method: fedprox, matches: fedavg, within: 0.02, where: {partition.hd: 0.25}}
max_seeds: 10                                     # raise it later, and the sweep goes on
