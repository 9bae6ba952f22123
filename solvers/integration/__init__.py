"""Integration in time: ETDRK4, step and grid control, error control, and frames as stored."""
