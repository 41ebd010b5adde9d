"""Options and printing. The logic is in `workflows`."""
