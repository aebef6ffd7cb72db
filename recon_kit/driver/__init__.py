"""The journal, the workers and the choice of simulator calls."""
