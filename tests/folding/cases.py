"""The cases that the daemon's folder and the console's must agree on.

Their messages are written from the rules. Never paste in what an implementation gave.
"""

import json
from pathlib import Path

CASES_JSON = Path(__file__).with_name("cases.json").read_text()
CASES = json.loads(CASES_JSON)
