"""Sliding-window inference, block by block."""
