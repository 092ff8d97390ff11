"""Runs the same workloads on several installations, and says which differences are more than noise."""
