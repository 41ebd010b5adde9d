"""Simulated cohorts and traits."""
