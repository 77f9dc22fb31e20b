extends: _reduced.yaml
partition.name: label_dirichlet
