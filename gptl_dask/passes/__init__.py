"""Jobs that read genotypes: counts, regressions, cross-products and scores."""
