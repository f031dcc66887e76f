"""Reads submissions: archives, notebooks, scripts, helper files and program slices."""
