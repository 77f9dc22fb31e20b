# Accuracy against megabytes, for five compressors of the clients' updates.
#   fedjax-sim sweep configs/compression.yaml --out out/compression
#   fedjax-sim report out/compression

data: {name: fashion_mnist}
partition: {name: label_dirichlet, clients: 20, hd: 0.5}
model: {name: dnn, hidden: [64]}
client:
  optimizer: {name: sgd, learning_rate: 0.1}
  steps: 20
  batch_size: 32
rounds: 50
evaluation: {every: 2}

# The server's model goes down whole, unless you compress that too:
# downlink: {name: eden, bits: 2}
# With a clock, fewer bytes make a round shorter:
# devices: {up: 1, down: 5}

sweep:
  compression:
    - none
    - {label: top_k, name: top_k, fraction: 0.01}      # biased, so it gets error feedback; or `feedback: ef21`
    - {label: low_rank, name: low_rank, rank: 2}       # likewise
    - sign                                             # likewise
    - {label: eden, name: eden, bits: 1}               # unbiased, so it gets none
    - {label: rand_k, name: rand_k, fraction: 0.1}     # likewise
  seed: [0, 1, 2]
