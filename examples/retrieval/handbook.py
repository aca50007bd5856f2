"""The staff handbook of a made-up observatory, and a keyword search over it."""

import math
import re

PAGES = {
    "leave-1": "Staff get 27 days of paid leave a year. Up to 5 unused days carry over to March.",
    "leave-2": "Ask your team lead for leave at least 14 days ahead. Sick leave needs no notice.",
    "night-1": "A night shift pays a bonus of 85 euros. It runs from 20:00 to 6:00.",
    "night-2": "Nobody may work more than 4 night shifts in a row. Two rest days must follow.",
    "dome-1": "Close the dome when the wind is above 60 km/h. Wait 30 minutes before reopening.",
    "dome-2": "Close the dome when humidity is above 90 percent. Dew ruins the mirror's coating.",
    "travel-1": "Travel by train is repaid in full. Flights need the director's approval.",
    "travel-2": "Hand in receipts within 30 days. Hotels are repaid up to 120 euros a night.",
    "laptop-1": "Report a lost laptop to the help desk within 2 hours. They will lock it remotely.",
    "visit-1": "Visitors may tour the telescope on Saturdays. A group has at most 12 people.",
}
_COMMON = re.compile(r"an?|and|are|at|be|by|can|do|does|for|how|i|in|is|it|may|of|the|to|what|when")


def words(text):
    return {
        word.rstrip("s") for word in re.findall(r"\w+", text.lower()) if not _COMMON.fullmatch(word)
    }


def rank(query, limit=3):
    """The ids of the pages that share most with the query. Rare words count for more."""
    pages = {id: words(text) for id, text in PAGES.items()}

    def weight(id):
        shared = sorted(words(query) & pages[id])
        return sum(math.log(len(pages) / sum(w in page for page in pages.values())) for w in shared)

    return [id for id in sorted(pages, key=weight, reverse=True)[:limit] if weight(id)]
