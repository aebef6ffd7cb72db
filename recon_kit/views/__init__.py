"""Plots, panels and the report."""
