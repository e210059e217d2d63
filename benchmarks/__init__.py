"""Our parts beside stock MONAI, doing the same work. Run `python -m benchmarks`."""
