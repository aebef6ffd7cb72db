"""What the runs say of a problem, and which call to make next."""
