"""Datasets and results: folders of tables."""
