"""Simulated patients as a dataset."""
