"""Certificates of the tests' own."""

import shutil
import subprocess
from pathlib import Path

import kvferry

LOOPBACK = "IP:127.0.0.1"


class Authority:
    def __init__(self, folder):
        self.folder = folder
        self.cert, self.key = self._issue("authority")

    def _issue(self, name, *arguments):
        cert, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        command = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        files = "-subj", f"/CN={name}", "-out", cert, "-keyout", key
        subprocess.run([*command.split(), *files, *arguments], check=True, capture_output=True)
        return cert, key

    def tls(self, name, alternative_name=LOOPBACK, trusts=None, **options):
        cert, key = self._issue(
            name,
            *("-CA", self.cert, "-CAkey", self.key),
            *("-addext", f"subjectAltName={alternative_name}"),
            *("-addext", "basicConstraints=critical,CA:FALSE"),
        )
        ca = shutil.copy((trusts or self).cert, self.folder / f"{name}.ca")
        return kvferry.Tls(cert=cert, key=key, ca=ca, **options)

    def expire(self, tls):
        """Replaces its certificate with one that ended yesterday."""
        request = ["openssl", "x509", "-x509toreq", "-in", tls.cert, "-key", tls.key]
        sign = ["openssl", "x509", "-req", "-days", "-1", "-CA", self.cert, "-CAkey", self.key]
        data = b""
        for command in request, sign:
            command += ["-copy_extensions", "copy"]
            data = subprocess.run(command, input=data, check=True, capture_output=True).stdout
        Path(tls.cert).write_bytes(data)


def flags(tls):
    """The same files, for the command."""
    return "--tls-cert", tls.cert, "--tls-key", tls.key, "--tls-ca", tls.ca
