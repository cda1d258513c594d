"""Ranks, the machine, signals, seeding and private torch API. This file imports no torch."""
