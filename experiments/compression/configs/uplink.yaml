extends: ../../../configs/compression.yaml
