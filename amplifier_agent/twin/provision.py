"""Provisioning a twin: its login files, its wheels and the profile's commands."""

import shlex
from collections.abc import Mapping, Sequence

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.text import one_line, truncate_middle
from amplifier_agent.twin import transfer
from amplifier_agent.twin.machine import Machine
from amplifier_agent.twin.profiles.model import SetupCommand
from amplifier_agent.twin.proxy.index import WHEELS
from amplifier_agent.twin.twins import Report
from amplifier_agent.twin.variables import redact_secrets

SNAPSHOT = "/opt/dtu/profile.yaml"
COMMAND_SECONDS = 600

# A hook, rather than a PS1, because ~/.bashrc sets that later.
_VISUAL_ID = r"""if [ "${BASH_VERSION-}" ] && [ "${DTU_VISUAL_ID-}" ] && [ "${PS1-}" ]; then
    _dtu_apply_prompt() {
        case $PS1 in
            *"(dtu:$DTU_VISUAL_ID)"*) ;;
            *) PS1="\[\e[1;34m\](dtu:$DTU_VISUAL_ID)\[\e[0m\] $PS1" ;;
        esac
    }
    PROMPT_COMMAND="${PROMPT_COMMAND:+$PROMPT_COMMAND
}_dtu_apply_prompt"
fi
"""
# One command for all three, since each costs Incus a tenth of a second.
_WRITE_LOGIN_FILES = f"""
umask 022
mkdir -p /opt/dtu /etc/profile.d
cat > /opt/dtu/files
head -c "$1" /opt/dtu/files > {SNAPSHOT}
tail -c "+$(($1 + 1))" /opt/dtu/files > /etc/profile.d/dtu-env.sh
rm /opt/dtu/files
printf %s "$2" > /etc/profile.d/dtu-visual-id.sh
"""


def prepare_image(machine: Machine) -> None:
    """Create its working folder, as Docker does. That also tests whether it has a shell."""
    image = machine.record.image
    argv = ["sh", "-c", 'mkdir -p -- "$1"', "sh", image["working_dir"] or "/"]
    if (result := machine.run(argv, cwd="/", timeout=120)).status != 0:
        message = f"Could not run a shell in {image['name']}: {result.stderr.text(500).strip()}"
        raise AgentError("twin_failed", message, "A twin needs an image with sh and basic tools.")


def write_login_files(machine: Machine, snapshot: bytes, exports: Mapping[str, str]) -> None:
    lines = ['export PATH="/root/.cargo/bin:/root/.local/bin:$PATH"\n']
    if path := machine.record.image.get("variables", {}).get("PATH"):  # /etc/profile resets it.
        lines.insert(0, f'PATH={shlex.quote(path)}:"$PATH"\n')
    lines += [f"export {name}={shlex.quote(value)}\n" for name, value in exports.items()]
    payload = snapshot + "".join(lines).encode(errors="surrogateescape")
    machine.script(
        "set up the twin", _WRITE_LOGIN_FILES, str(len(snapshot)), _VISUAL_ID, stdin=payload
    )


def replace_wheels(machine: Machine, wheels: Sequence[str]) -> None:
    machine.script("remove the old wheels", 'rm -rf -- "$1"', WHEELS)
    transfer.push(machine, wheels, f"{WHEELS}/", transfer.TransferOptions(mode=0o644))


def run_commands(
    machine: Machine,
    commands: Sequence[SetupCommand],
    report: Report,
    cancel: CancelToken | None = None,
) -> None:
    for number, command in enumerate(commands, 1):
        report(f"[{number}/{len(commands)}] {one_line(command.shown, 100)}")
        status, stdout, stderr = machine.shell(command.text, COMMAND_SECONDS, cancel)
        if status != 0:
            how = (
                f"timed out after {COMMAND_SECONDS} s" if status is None else f"exit code {status}"
            )
            message = f"Command failed ({how}): {command.shown.strip()}"
            message = "\n".join([message, *machine.explain(status, stderr.data())])
            for name, output in (("stdout", stdout), ("stderr", stderr)):
                # Redact before truncating, or half of a secret could remain.
                if text := redact_secrets(output.text(), machine.record.secrets).strip():
                    message += f"\n{name}:\n{truncate_middle(text, 8000)}"
            raise AgentError("twin_command_failed", message)
