"""One Python function per command. Each loads PyTorch only once its input has passed the quick checks."""
