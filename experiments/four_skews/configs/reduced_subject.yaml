# Smartwatch readings by subject (Matey-Sanz et al. 2023, doi:10.5281/zenodo.8398688). Put that set's DATA folder in
# ../data/. The last fifth of each subject's recordings is the test set.
extends: _reduced.yaml
data.name: table
data.path: ../data/DATA/s*/*_sw.csv
data.target: label
data.group: folder
data.time: timestamp
data.fit_before_subsample: true
partition: {name: st_dirichlet, column: folder}
model: dnn
sweep.dataset: [{label: smartwatch_by_subject}]
