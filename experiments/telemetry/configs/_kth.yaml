# Three traces of a microservice on KTH's testbed stand in for the three Cassandra runs: the longest that have all
# 24 columns (trace6 before trace9, which is as long). They have no clock, so windows count rows, and one operation.
data:
  name: table
  path: ../data/traces/trace[568].csv
  target: d
  task: regression
  drop: [d_std, d_90, d_99]  # statistics of the same requests, which would give the target away
  labelling: windowed
  outliers: 1.96
  outlier_fill: interpolate
  test_target: cleaned
  lags: 3
  rolling_mean: 5
sweep.seed: [0, 1, 2]
