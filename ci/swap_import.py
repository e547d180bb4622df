"""Copies a folder of Python, with NumPy's imports changed to ours: python ci/swap_import.py SOURCE TARGET"""

import re
import shutil
import sys
from pathlib import Path

SWAPS = {
    r"from numpy(?!\._)\b": "from gputensor.numpy",
    r"import numpy((?:\.[a-z]\w*)*) as\b": r"import gputensor.numpy\1 as",
    r"import numpy((?:\.[a-z]\w*)*) *$": r"import gputensor.numpy\1; from gputensor import numpy",
}

if __name__ == "__main__":
    source, target = sys.argv[1:]
    for path in Path(shutil.copytree(source, target)).rglob("*.py"):
        text = path.read_text("utf-8")
        for old, new in SWAPS.items():
            text = re.sub(rf"(?m)^( *){old}", lambda found, old=old, new=new: re.sub(old, new, found[0]), text)
        path.write_text(text, "utf-8")
