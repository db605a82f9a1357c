"""Start-up, a turn and its steps, as whole processes beside Python's floors."""

import subprocess
import tempfile
from pathlib import Path

from tests.bench._rig import FLOOR, InstantModel, Rig, medians, print_table
from tests.support.program import EXECUTABLE

TURN = [EXECUTABLE, "run", "-y", "--output", "json", "hi"]


def make_certificate(folder):
    path = folder / "loopback.pem"
    argv = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=bench -addext"
    argv = [*argv.split(), "subjectAltName=IP:127.0.0.1", "-keyout", folder / "key", "-out", path]
    subprocess.run(argv, check=True, capture_output=True)
    (folder / "both").write_bytes(path.read_bytes() + (folder / "key").read_bytes())
    return str(path), folder / "both"


def main(folder):
    rig, model = Rig(folder), InstantModel()
    authority, certificate = make_certificate(folder)
    secure = InstantModel(certificate=certificate)
    floor = [rig.python, "-c", FLOOR]

    def row(name, rounds, measure, ours=TURN, theirs=floor):
        mine, least = medians(rounds, lambda: measure(ours), lambda: measure(theirs))
        return name, mine, least, f"{mine / least:.2f}"

    def whole(argv):
        return rig.run(argv, model).milliseconds

    def over_tls(argv):
        return rig.run(argv, secure, SSL_CERT_FILE=authority).milliseconds

    def slowing(argv):
        run = rig.run(argv, model, steps=500)
        return run.step(450, 500) / run.step(1, 50)

    version = [EXECUTABLE, "version", "--json"]
    print_table(
        ("", "Ours", "Floor", "Ratio"),
        row("`version --json`, ms", 41, whole, version, [rig.python, "-c", "pass"]),
        row("A turn of one reply, ms", 31, whole),
        row("The same over HTTPS, ms", 31, over_tls),
        row("A further tool step, ms", 11, lambda argv: rig.run(argv, model, steps=50).step()),
        (*row("Steps 450 to 500, over steps 1 to 50", 3, slowing)[:3], ""),
    )
    rig.run(TURN, model)
    print(f"First request: {model.first_size:,} bytes. File: {EXECUTABLE.stat().st_size:,} bytes.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
