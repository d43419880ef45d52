"""Policies: their layers, their editor, models' windows and prices, and simulation."""
