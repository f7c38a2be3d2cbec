"""The source of the figures in docs/. Run each as `python -m benchmarks.NAME`; each prints Markdown tables."""
