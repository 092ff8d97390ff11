"""Helpers for the checks."""
