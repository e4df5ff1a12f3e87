"""The board scheduler, the pyOCD driver, the harness firmware and the simulated board."""
