extends: user_level.yaml
rounds: 10
sweep.seed: [0]
