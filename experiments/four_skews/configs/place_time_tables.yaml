# Spatiotemporal skew: Snapshot Serengeti by location, and 5G traffic flows by date. The study does not describe its
# features, so there is no reader to match them. Save your own tables under ../data/, with these columns.
extends: _levels.yaml
partition.name: st_dirichlet
model: dnn
sweep.dataset:
  - label: serengeti
    data: {name: table, path: ../data/serengeti.csv, target: species, split: stratified, test_fraction: 0.1}
    partition.column: location
  - label: 5g_flows
    data: {name: table, path: ../data/5g_flows.csv, target: label, split: stratified, test_fraction: 0.15}
    partition.column: date
