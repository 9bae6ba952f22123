"""Operators of the heat equation on an interval, learned from its residual alone."""
