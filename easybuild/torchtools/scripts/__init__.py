"""Scripts for the target's Python (3.8 or newer). They import nothing from easybuild."""
