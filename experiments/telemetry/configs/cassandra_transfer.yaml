# Stage 2: each run's model of windowed write latency on every run, without adaptation.
extends: cassandra_alone.yaml
sweep.operation: null
data.whole_clients: false  # the model of stage 1, on the test rows of stage 1
sweep.labelling: null
sweep.test:
  - {label: t100, data.test_on: [t100]}
  - {label: t300, data.test_on: [t300]}
  - {label: t500, data.test_on: [t500]}
