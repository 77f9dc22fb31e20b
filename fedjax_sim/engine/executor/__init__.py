"""Running jobs: the one training loop, compiled for groups of clients and spread over the cores."""
