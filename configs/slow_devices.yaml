# Which way of living with slow devices reaches 80 % soonest? Fashion-MNIST on 100 phones with log-normal speeds.
#   fedjax-sim sweep configs/slow_devices.yaml --out out/slow_devices && fedjax-sim report out/slow_devices

data: {name: fashion_mnist}
partition: {name: label_dirichlet, clients: 100, alpha: 0.5}
model: {name: dnn, hidden: [200, 200]}
client:
  optimizer: {name: sgd, learning_rate: 0.05}
  batch_size: 20
rounds: 100                       # every method steps on about ten updates
evaluation: {target: 0.8}

devices:                          # a typical job takes 6 s to train and 1.7 s to travel
  seconds_per_row: {name: lognormal, median: 0.01, sigma: 0.6}
  down: 20
  up: 5

selection: {name: uniform, fraction: 0.1}

sweep:
  method:
    - {label: FedAvg}
    - {label: Deadline, protocol: {name: synchronous, deadline: 15}}
    - {label: Over-selection, protocol: {name: synchronous, over_selection: 1.3}}
    - {label: Oort, selection: {name: oort, fraction: 0.1}}
    - {label: FedBuff, algorithm: {name: fedbuff, concurrency: 20, buffer: 10}, selection: null}
  seed: [0, 1, 2]
