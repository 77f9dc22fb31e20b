# Spatiotemporal skew: MHEALTH by subject.
extends: _levels.yaml
partition: {name: st_dirichlet, column: subject}
model: dnn
sweep.dataset: [{label: mhealth, data.name: mhealth, data.split: stratified}]
