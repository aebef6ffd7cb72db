"""The simulator's calls: where they run, and the journal that keeps them."""
