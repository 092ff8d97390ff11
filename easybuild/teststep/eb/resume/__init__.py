"""Keeping a build when its test step fails, and continuing it with --test-step-resume."""
