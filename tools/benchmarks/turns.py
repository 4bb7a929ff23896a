"""A side's end of the conversation with compare.py: a line of JSON each way."""

import json
import re
import sys
from pathlib import Path
from typing import Any


def receive() -> Any:
    """Ends the process when there is nothing more to do."""
    line = sys.stdin.readline()
    return json.loads(line) if line else sys.exit()


def send(reply: Any) -> None:
    print(json.dumps(reply), flush=True)


def peak_bytes() -> int:
    # Not getrusage, whose figure starts at that of the parent process.
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
