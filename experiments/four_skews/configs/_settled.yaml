# For the claims that a sweep settles: the reduced protocol on Fashion-MNIST, with half its training rows. Every method
# is tuned on seed 0, and tested on up to 20 others.
extends: _reduced.yaml
data: {name: fashion_mnist, train_size: 3000, test_size: 2000}
model: cnn
partition.name: label_dirichlet
partition.top_up: true  # so few rows would leave a client almost empty at the highest level
holdout: {validation: 0.15}
evaluation: {every: 10}
sweep.dataset: null
sweep.seed: [0]
tune:
  all: {client.optimizer.learning_rate: [0.001, 0.002, 0.004, 0.008]}
