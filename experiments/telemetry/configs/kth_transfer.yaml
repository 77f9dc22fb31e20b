# Stage 2 on the stand-in traces.
extends: kth_alone.yaml
data.whole_clients: false  # the model of stage 1, on the test rows of stage 1
sweep.labelling: null
sweep.train:
  - {label: trace5, data.train_on: [trace5]}
  - {label: trace6, data.train_on: [trace6]}
  - {label: trace8, data.train_on: [trace8]}
sweep.test:
  - {label: trace5, data.test_on: [trace5]}
  - {label: trace6, data.test_on: [trace6]}
  - {label: trace8, data.test_on: [trace8]}
