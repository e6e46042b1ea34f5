"""What runs a network: PyTorch on any device, or OpenVINO on the CPU."""
