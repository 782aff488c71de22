"""For tests that make a Debian root."""

import re
import subprocess
from pathlib import Path


def debian_mirror():
    """The release that this machine runs, and where apt gets it."""
    release = re.search("VERSION_CODENAME=(.*)", Path("/etc/os-release").read_text())[1]
    query = ["--format", "$(REPO_URI)", "Created-By: Packages", f"Release: {release}"]
    mirrors = subprocess.check_output(
        ["apt-get", "indextargets", *query, "Component: main"], text=True
    ).split()
    assert mirrors, f"apt knows no mirror of {release}; run apt-get update"
    return release, mirrors[0]
