"""Reading users' functions: their source, what they reach, and their fingerprints."""
