"""Holds a Pinfold session, streams a command's output, and undoes its change.

Run it in any project's folder, with `pinfold` on PATH: python3 session.py
"""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def pinfold(*words: str) -> Any:
    """Runs a command that answers with one JSON document."""
    done = subprocess.run(["pinfold", "--json", *words], stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"pinfold {words[0]} exited {done.returncode}: {done.stdout}")
    return json.loads(done.stdout)


@contextmanager
def session(*grants: str) -> Iterator[str]:
    """Yields the id of a sandbox that stays. If this program is killed, `--idle` ends it."""
    session_id: str = pinfold("session", "start", "--idle", "10m", *grants)["id"]
    try:
        yield session_id
    finally:
        pinfold("session", "stop", session_id)


def run(session_id: str, script: str, on_line: Callable[[str], None]) -> Any:
    """Passes on each line of both streams as it is written, and returns the receipt."""
    with tempfile.TemporaryDirectory() as folder:
        receipt = Path(folder, "receipt.json")
        words = ["exec", "--session", session_id, "--timeout", "1m", "--receipt", str(receipt)]
        with subprocess.Popen(
            ["pinfold", *words, "--", "sh", "-c", script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as command:
            for line in command.stdout or ():
                on_line(line.rstrip("\n"))
        if not receipt.exists():
            raise RuntimeError(f"nothing ran; pinfold exited {command.returncode}")
        return json.loads(receipt.read_text())


def show(line: str) -> None:
    print(">", line, flush=True)


def main() -> None:
    made = Path("pinfold-example.txt")
    with session() as session_id:
        run(session_id, "echo 'from the first command' > ~/note", show)
        receipt = run(session_id, f"echo copying; cp ~/note {made}; cat {made}", show)
        print(f"exit {receipt['exit_code']}, made {receipt['changes']['made']}")
        print("before undo:", "there" if made.exists() else "gone")
        pinfold("undo", receipt["id"])
        print("after undo:", "there" if made.exists() else "gone")


if __name__ == "__main__":
    main()
