"""Supervised training on the examples that `vps data` writes."""
