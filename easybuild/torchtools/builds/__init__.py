"""What a build of PyTorch was made with and expects, and how that squares with an easyconfig."""
