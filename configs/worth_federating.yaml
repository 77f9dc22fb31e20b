# Is federating worth it for my site? Each site is trained alone, federated, federated and then fine-tuned, and
# pooled, and is scored every time on the same rows of its own that no model has trained on.
#
#   fedjax-sim sweep configs/worth_federating.yaml --out runs/worth_federating
#   fedjax-sim report runs/worth_federating
#
# As it stands, it runs offline on five made-up sites. For your own, replace `data` and `partition` with:
#
#   data: {name: table, path: visits.csv, target: outcome}   # add `task: regression` for a numeric target
#   partition: {name: natural, column: hospital}             # a site for each value of this column

data: {name: digits}
partition:
  name: proportions
  sizes: [50, 25, 12, 8, 5]
  mix:                            # site: {digit: its share of that site's rows}
    2: {3: 0.3, 8: 0.3}
    4: {1: 0.4, 7: 0.4}

holdout: {test: 0.2}              # of each site's rows; in a time series, the latest
model: {name: linear}             # dnn, if your data need more than a linear model

client:
  optimizer: {name: adam, learning_rate: 0.01}
  epochs: 1                       # so that a round is one pass over the rows, whether alone, federated or pooled
  batch_size: 16
rounds: 40                        # raise it if the learning curves have not levelled off

evaluation:
  finetune_epochs: 3              # each site goes on from the federated model, on its own rows

sweep:
  algorithm: [local, fedavg, centralised]   # add others, such as fedprox or ditto, to compare them too
  seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]      # fewer seeds give wide intervals, which resolve little
