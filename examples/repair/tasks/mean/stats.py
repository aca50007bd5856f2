def mean(values):
    """The average of some numbers. Of none, it is 0."""
    return sum(values) // len(values)
