"""Theory against implementation. Every check returns findings."""
