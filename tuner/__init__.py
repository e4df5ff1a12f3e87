"""Calibration, and the choice of which candidates to try next."""
