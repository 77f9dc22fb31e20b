# The settings in the authors' code (github.com/EricssonResearch/smartness-experiments), from which the published
# numbers probably come. Its shuffled split lets test targets reach training through the lags.
data.split: shuffled
data.keep_time: true
data.drop: ["*node_network_speed_bytes*"]
data.outliers_in: target
data.log1p: true
model: {name: wide_deep, dropout: 0.5, gate: true}
client:
  optimizer: {name: adamw, learning_rate: 1e-4, weight_decay: 1e-3}
  schedule: {name: cosine_decay_schedule, decay_steps: 20}
  loss: mae
  clip_norm: 1
  epochs: 5
  batch_size: 128
rounds: 20
