"""What runs: the network, the training methods, the compiled loop, traces."""
