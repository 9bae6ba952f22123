"""Batches of runs: from an experiment's file to a folder of checkpoints and tables."""
