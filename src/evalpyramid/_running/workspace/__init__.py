"""A folder as the environment: copied for each trial, read from the disk, and verified."""
