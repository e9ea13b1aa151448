"""Plots of a result. Matplotlib is used without pyplot, so no figure outlives its task."""
