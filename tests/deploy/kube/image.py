"""Builds the Dockerfile's `cpu` target with buildah, which needs no daemon and no registry.

The two images that it starts from are made here: Debian with its own Python, and micromamba.
"""

import os
import shutil
import subprocess
from pathlib import Path

from kube.helm import ROOT, run
from support.debian import debian_mirror

STORE = ROOT / "build/images"
FILES = STORE / "root"
PYTHON = "localhost/python:3.11-slim-bookworm"
MICROMAMBA = "localhost/micromamba"
IMAGE = "localhost/kvferry"
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
# The build reaches its packages as this machine does.
LENT = "/etc/pip.conf", "/etc/conda/.condarc"
BUILDAH = (
    *("env", f"TMPDIR={STORE}/tmp", "BUILDAH_ISOLATION=chroot"),
    *("buildah", f"--root={STORE}/storage", f"--runroot={STORE}/run"),
)


def buildah(*arguments):
    return run(*BUILDAH, *arguments).strip()


def logged(*command):
    with (STORE / "build.log").open("a") as log:
        done = subprocess.run(["unshare", "--mount", *command], stdout=log, stderr=log)
    assert done.returncode == 0, (STORE / "build.log").read_text()[-4000:]


def make_base(name, fill, variables=()):
    if name in buildah("images", "--format={{.Name}}:{{.Tag}}"):
        return
    container = buildah("from", "scratch")
    fill(Path(buildah("mount", container)))
    buildah("config", *(f"--env={variable}" for variable in variables), container)
    buildah("commit", "--rm", container, name)


def fill_with_python(root):
    release, mirror = debian_mirror()
    least = "--variant=minbase", "--include=python3-venv,ca-certificates"
    logged("/usr/sbin/debootstrap", *least, release, root, mirror)
    logged("chroot", root, "python3", "-m", "venv", "/usr/local")
    shutil.copy(CA_BUNDLE, f"{root}{CA_BUNDLE}")


def fill_with_micromamba(root):
    (root / "bin").mkdir()
    shutil.copy(shutil.which("micromamba"), root / "bin")


def build():
    """Leaves the image's files in FILES. With nothing new, it takes seconds."""
    (STORE / "tmp").mkdir(parents=True, exist_ok=True)
    (STORE / "build.log").write_text("")
    path = "PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin"
    make_base(PYTHON, fill_with_python, [path, f"SSL_CERT_FILE={CA_BUNDLE}"])
    make_base(MICROMAMBA, fill_with_micromamba)
    lent = [f"--volume={file}:{file}:ro" for file in LENT if os.path.exists(file)]
    logged(
        *(*BUILDAH, "build", "--layers", "--pull-never", "--target=cpu", f"--tag={IMAGE}"),
        *(f"--build-arg=MICROMAMBA_IMAGE={MICROMAMBA}", *lent),
        *(f"--file={ROOT}/deploy/Dockerfile", ROOT),
    )
    container = buildah("from", "--pull-never", IMAGE)
    shutil.rmtree(FILES, ignore_errors=True)
    run("cp", "--archive", buildah("mount", container), FILES)
    buildah("rm", "--all")


if __name__ == "__main__":
    print(f"Building the cpu image; see {STORE}/build.log", flush=True)
    build()
