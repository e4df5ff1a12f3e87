"""The pipeline model, with cores as data."""
