"""Runs in the target's Python (3.8 or newer), so it imports nothing from easybuild."""
