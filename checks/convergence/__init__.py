"""Strong convergence: (A4), and the certificate."""
