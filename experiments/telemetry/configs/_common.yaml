# Our choices where Ribeiro et al. (2026) are silent. Not a sweep by itself: the other files extend it.
partition: {name: natural, column: file}
model: wide_deep
client:
  optimizer: {name: adam, learning_rate: 1e-3}
  epochs: 1
  batch_size: 256
rounds: 50
evaluation: {every: 10}
