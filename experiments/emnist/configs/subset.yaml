# The protocol as we ran it, on a copy of EMNIST that has 90 test images a class in place of 400.
extends: protocol.yaml
data.test_size: 4230
