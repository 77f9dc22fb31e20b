# A minute's look: one seed, and a tenth of the local work for a fifth of the rounds.
extends: protocol.yaml
client.epochs: 2
rounds: 10
sweep.seed: [0]
