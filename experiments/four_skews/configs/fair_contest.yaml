# Not in the study, whose MOON has a projection head and 2.5 times the others' rounds. Here each algorithm runs for
# 25 rounds, with or without the head, on Covtype, where the study's MOON leads. Round 10 is the others' usual stop.
extends: reduced_label.yaml
rounds: 25
sweep.seed: [0, 1, 2, 3, 4]
sweep.dataset: [{label: covtype, data.name: covtype, data.fit_before_subsample: true, model.name: dnn}]
sweep.level: [{label: 0, partition.hd: 0}, {label: 0.75, partition.hd: 0.75}]
sweep.method:
  - {label: FedAvg}
  - {label: FedProx, algorithm: {name: fedprox, mu: 0.01}}
  - {label: MOON, algorithm: {name: moon, mu: 0.1}}
sweep.network: [{label: plain}, {label: head, model.head: true}]
