# The study's exploration: stage 1 again without collinear inputs. It gives no threshold.
extends: cassandra_alone.yaml
data.collinearity: 0.95
sweep.labelling: [{label: windowed}]
