extends: _reduced.yaml
partition.name: hist_dirichlet
