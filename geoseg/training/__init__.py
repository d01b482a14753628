"""Training networks on labelled imagery."""
