"""The tuners that nasq is compared with. Only `bayes` imports nasq, so the others run in any environment."""
