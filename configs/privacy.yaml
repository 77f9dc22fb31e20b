# Accuracy against ε under user-level differential privacy, with an audit of each run. It needs the extra `privacy`.
#   fedjax-sim inspect configs/privacy.yaml        # the guarantee, and the noise that it needs
#   fedjax-sim sweep configs/privacy.yaml --out out/privacy
#   fedjax-sim report out/privacy

data: {name: fashion_mnist}
partition: {name: iid, clients: 3000}        # the noise is shared out over the cohort, so it takes many clients
model: {name: linear}
algorithm: {name: fedavgm}
selection: {name: poisson, fraction: 0.1}    # a secret, random cohort lowers ε
client:
  optimizer: {name: sgd, learning_rate: 0.1}
  batch_size: 10
rounds: 100
evaluation: {every: 10}

privacy:
  name: central                # or local, or example for DP-SGD inside each client
  epsilon: 2                   # for the whole run; or give noise_multiplier
  delta: 1e-5
  adaptive: true               # the clipping norm follows the updates' median; or give a fixed `clip`
  audit: true                  # 1,000 canaries estimate ε from the model alone

sweep:
  budget:
    - {label: ε = 1, privacy.epsilon: 1}
    - {label: ε = 2, privacy.epsilon: 2}
    - {label: ε = 8, privacy.epsilon: 8}
    - {label: ε = ∞, privacy.noise_multiplier: 0}    # clipped, with no noise
    - {label: no privacy, privacy: null}
  seed: [0, 1, 2]
