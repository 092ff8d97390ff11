"""Finds out what a build of PyTorch was compiled with, and what it requires."""
