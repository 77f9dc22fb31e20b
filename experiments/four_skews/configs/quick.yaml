# A few minutes' look at label skew. Far too little training to set beside the study.
extends: label_images.yaml
data: {train_size: 3000, test_size: 1000}
client.epochs: 2
partition.top_up: true  # so few rows would leave a client almost empty at the highest level
rounds: 6
sweep.seed: [0]
sweep.dataset: [{label: fashion_mnist, data.name: fashion_mnist}]
sweep.method:
  - {label: FedAvg}
  - {label: FedProx, algorithm: {name: fedprox, mu: 0.01}}
  - {label: Centralised, algorithm: centralised, client.epochs: 1}
