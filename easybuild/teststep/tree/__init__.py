"""`check-tree`: finds the broken modules of a software tree. docs/checking-trees.md describes it."""
