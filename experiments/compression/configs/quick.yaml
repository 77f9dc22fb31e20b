extends: uplink.yaml
rounds: 4
sweep.seed: [0]
