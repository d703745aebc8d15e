"""What is true: formulas, symbolic derivatives, certified bounds, the constants, the claims."""
