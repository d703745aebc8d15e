"""The checks of recorded steps, from a trace or from a trainer that is run on generated cases."""
