"""Datasets: their frames, their files, and their values between grid points."""
