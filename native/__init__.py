"""The sources of libarmconv. They ship in the package, so that `--emulate` can build them for other CPUs."""
