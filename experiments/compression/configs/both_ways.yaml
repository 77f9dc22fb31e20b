# The same compressor on the downlink too, where it carries the change to the clients' copy of the model.
extends: uplink.yaml
sweep:
  compressor:
    - {label: top_k, compression: {name: top_k, fraction: 0.01}, downlink: {name: top_k, fraction: 0.01}}
    - {label: low_rank, compression: {name: low_rank, rank: 2}, downlink: {name: low_rank, rank: 2}}
    - {label: sign, compression: sign, downlink: sign}
    - {label: eden, compression: {name: eden, bits: 1}, downlink: {name: eden, bits: 1}}
    - {label: rand_k, compression: {name: rand_k, fraction: 0.1}, downlink: {name: rand_k, fraction: 0.1}}
  seed: [0, 1, 2]
