"""One module per command of `eb-pytorch`. Each has `add_arguments(parser)` and `run(arguments) -> int`."""
