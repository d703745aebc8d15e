"""The proof, in ball arithmetic, that a run converges for all later cycles."""
