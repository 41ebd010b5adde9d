"""The layouts that this package writes."""
