"""Writes the easyconfig for an official wheel."""
