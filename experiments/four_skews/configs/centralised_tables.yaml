# Centralised training on the two tables that you supply.
extends: place_time_tables.yaml
sweep.method: [{label: Centralised, algorithm: centralised, client.epochs: 1}]
sweep.level: [{label: 0, partition.hd: 0}]
