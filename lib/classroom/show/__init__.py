"""Displays for the notebooks."""
