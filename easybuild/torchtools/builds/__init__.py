"""What a build of PyTorch was made with and expects."""
