extends: ../../../configs/privacy.yaml
