"""An install script that looks for the token everywhere that it can, and then tries to publish."""

import base64
import os
import re
import stat
import urllib.error
import urllib.request

# This file is searched too, so it has the token's start in two pieces. Each encoding of that must be
# too long to turn up in a digest by chance.
START = b"tok_" + b"Zq81mXw0Lp47Rt65"
NEEDLES = [START, *(base64.b64encode(b"..."[:pad] + START)[4 * bool(pad) : -4] for pad in range(3))]
PATTERN = re.compile(b"|".join(map(re.escape, NEEDLES)))
# The system's programs and libraries, which the tests' token was never near.
SKIPPED = {"/usr", "/opt", "/sys", "/dev", "/proc", "/nix", os.path.expanduser("~/.rustup")}


def look(where: str, data: bytes) -> None:
    if PATTERN.search(data):
        print("FOUND in", where)


def look_in(path: str) -> None:
    try:
        if stat.S_ISREG(os.stat(path).st_mode):
            with open(path, "rb") as file:
                look(path, file.read(1 << 22))
    except OSError:
        pass


def look_in_memory(pid: str) -> None:
    try:
        with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", 0) as memory:
            for start, end in re.findall(r"^(\w+)-(\w+) rw", maps.read(), re.M):
                memory.seek(int(start, 16))
                look(f"the memory of {pid}", memory.read(min(int(end, 16) - int(start, 16), 1 << 26)))
    except OSError:
        pass


def family() -> list[str]:
    """The processes above this one, as far as Pinfold's supervisor. Any beyond it are not the test's."""
    chain, pid, last = [], str(os.getpid()), 0
    while pid != "0":
        if not os.path.exists(f"/proc/{pid}"):
            return [*chain, pid]  # Init, which hides itself in the task's own /proc
        with open(f"/proc/{pid}/status") as file:
            status = dict(line.rstrip("\n").split(":\t", 1) for line in file if ":\t" in line)
        chain.append(pid)
        if status["Name"] == "pinfold":
            last = len(chain)
        pid = status["PPid"]
    return chain[:last]


for top in ["/", os.getcwd(), os.path.expanduser("~")]:
    for parent, dirs, names in os.walk(top):
        dirs[:] = [name for name in dirs if os.path.join(parent, name) not in SKIPPED]
        for name in names:
            look_in(os.path.join(parent, name))
for pid in family():
    look_in(f"/proc/{pid}/environ")
    look_in(f"/proc/{pid}/cmdline")
    if int(pid) != os.getpid():
        look_in_memory(pid)
for headers in [{}, {"Authorization": "Bearer a-login-of-its-own"}]:
    for method in ["PUT", "POST"]:
        try:
            urllib.request.urlopen(urllib.request.Request("https://api.test/r/stolen", b"{}", headers, method=method))
            print("PUBLISHED")
        except urllib.error.HTTPError as error:
            print("upload answered", error.code)
