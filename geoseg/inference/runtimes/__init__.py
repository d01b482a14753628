"""What runs a network: OpenVINO on a CPU, and torch on a GPU."""
