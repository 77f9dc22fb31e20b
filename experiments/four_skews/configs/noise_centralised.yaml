# Centralised training on the pooled noisy rows, at each level.
extends: noise.yaml
sweep.method: [{label: Centralised, algorithm: centralised, client.epochs: 1}]
