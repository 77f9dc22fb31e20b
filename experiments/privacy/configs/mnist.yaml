# The first setting of Optax's DP-SGD example. A round is its epoch: ⌊60,000 / 256⌋ steps.
data: {name: mnist}
partition: {name: iid, clients: 1}
model: {name: "network:Tutorial"}
privacy: {name: example, clip: 1.5, noise_multiplier: 1.3, delta: 1e-5}
client:
  optimizer: {name: sgd, learning_rate: 0.25}
  steps: 234
  batch_size: 256
rounds: 15
sweep:
  seed: [0, 1, 2]
