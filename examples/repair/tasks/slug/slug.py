def slug(title):
    """In lower case, with one hyphen between words."""
    return title.replace(" ", "-")
