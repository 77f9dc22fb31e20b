# The pooled rows at each σ, for as many passes as a federated run makes. Level 0 is the clean data.
extends: reduced_noise.yaml
rounds: 20
sweep.method: [{label: Centralised, algorithm: centralised, client.epochs: 1}]
