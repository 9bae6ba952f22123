"""Figures, tables and one self-contained page, made from a finished run."""
