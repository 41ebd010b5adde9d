"""Whole studies from a config file: the papers' pipelines, over many traits."""
