import os

from agent import MODEL
from scripted_model import serve

if MODEL.startswith("scripted"):
    os.environ["OPENAI_BASE_URL"] = serve()
