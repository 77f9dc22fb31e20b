# Your aggregator beside the built-in rules, against every attack, at three levels of label skew.
# 4 of the 20 clients attack. The report opens with each rule's worst case.
#   fedjax-sim sweep configs/robustness.yaml aggregator=my_rules:mine plugin_folder=$PWD --out out/robustness
#   fedjax-sim report out/robustness
# For MNIST, add: data=mnist 'model={name: dnn, hidden: [64]}' client.optimizer.learning_rate=0.1 client.steps=20

aggregator: "example_rule:drop_the_longest"   # the row called `yours`: this example, unless you name your own

data: {name: digits}
partition: {name: label_dirichlet, clients: 20, hd: 0.5}
holdout: {server: 100}         # for fltrust. Every rule gives up the same rows
model: {name: linear}
client:
  optimizer: {name: sgd, learning_rate: 0.5}
  steps: 5
  batch_size: 16
rounds: 20
evaluation: {every: 5}

sweep:
  aggregator:
    - {label: yours}
    - mean
    - median
    - trimmed_mean
    - {label: meamed, name: meamed, f: 4}
    - {label: krum, name: krum, f: 4}
    - {label: multi_krum, name: multi_krum, f: 4}
    - {label: bulyan, name: bulyan, f: 4}
    - {label: mda, name: mda, f: 4}
    - geometric_median
    - centred_clipping
    - {label: caf, name: caf, f: 4}
    - foolsgold
    - fltrust
    - {label: rlr, name: rlr, threshold: 5}
    - {label: nnm + median, preaggregator: {name: nnm, f: 4}, aggregator: median}
  attack:                      # each takes a fraction, 0.2 by default
    - none
    - {label: sign_flip, name: sign_flip, scale: 5}
    - gaussian
    - label_flip
    - non_finite
    - mimic
    - {label: ipm, name: ipm, search: true}       # these two search for what hurts each rule most
    - {label: alie, name: alie, search: true}
    - min_max
    - min_sum
    - fang_trim
    - fang_krum
    - {label: backdoor, name: backdoor, boost: 3}
  partition.hd: [0, 0.5, 0.75]
  seed: [0]                    # add more before you rank them
