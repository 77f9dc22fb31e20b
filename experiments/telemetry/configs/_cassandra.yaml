# The study's outlier step, which interpolates towards later values and scores against the cleaned latencies.
data: {name: cassandra, outlier_fill: interpolate, test_target: cleaned}
