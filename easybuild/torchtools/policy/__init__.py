"""Decides from reports of several sites whether a PyTorch easyconfig may be merged."""
