import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))  # for scripted.py, in any import mode

# Their tests are for the verifier, and not for this pytest.
collect_ignore = ["tasks", "hidden"]
