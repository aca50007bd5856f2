def page_count(items, per_page):
    """How many pages it takes to show them all."""
    return items // per_page
