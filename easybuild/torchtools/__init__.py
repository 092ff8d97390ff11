"""PyTorch knowledge, and the commands of `eb-pytorch`."""
