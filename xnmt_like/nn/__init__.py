"""Layers, losses and tuned kernels."""
