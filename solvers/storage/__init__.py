"""Datasets on disk: their files, generating them, reading them and checking them."""
