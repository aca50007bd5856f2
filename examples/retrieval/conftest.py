import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))  # for the modules here, in any import mode

from agent import MODEL
from scripted_model import serve

if MODEL.startswith("scripted"):
    os.environ["OPENAI_BASE_URL"] = serve()
