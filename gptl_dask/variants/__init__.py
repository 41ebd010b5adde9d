"""Variant tables, how they match, and how they are cut into segments."""
