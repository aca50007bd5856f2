"""A scripted judge, which compares words. It is not a model, and knows two questions."""

import re

from handbook import words
from scripted_model import DECLINE


def scripted_judge(prompt):
    blocks = dict(re.findall(r"<([a-z_]+)-\w+>\n(.*?)\n</\1-", prompt, re.DOTALL))
    claim = blocks.get("claim") or blocks["reply"]
    if claim == DECLINE:
        return {"reason": "Scripted.", "verdict": "no claim" if "claim" in blocks else "yes"}
    sources = blocks.get("sources") or blocks["tool_log"]
    new = sorted(words(claim) - words(f"{sources} handbook says"))
    reason = f"Scripted: the words not in the sources are {new}."
    return {"reason": reason, "verdict": "no" if new else "yes"}
