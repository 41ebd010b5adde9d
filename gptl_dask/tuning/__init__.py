"""Splitting samples, choosing candidates, combining scores and measuring accuracy."""
