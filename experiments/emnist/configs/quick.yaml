# A minute's look: two seeds and ten rounds.
extends: protocol.yaml
data.test_size: 940
rounds: 10
sweep.seed: [0, 1]
