# Covtype by wilderness area. Four areas reach 0.868 at most, and not the study's 0.9.
extends: _reduced.yaml
partition: {name: st_dirichlet, column: wilderness_area}
sweep.dataset: [{label: covtype_by_area, data.name: covtype, data.fit_before_subsample: true, model.name: dnn}]
sweep.level:
  - {label: 0, partition.hd: 0}
  - {label: 0.25, partition.hd: 0.25}
  - {label: 0.5, partition.hd: 0.5}
  - {label: 0.75, partition.hd: 0.75}
  - {label: 0.86, partition.hd: 0.86}
