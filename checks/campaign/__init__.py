"""Generated cases, known faults, and campaigns over both."""
