"""Model folders, foreign model files and network architectures."""
