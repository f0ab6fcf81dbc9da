"""The `gpu-mlp` command."""
