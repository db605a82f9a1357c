"""Real Harbor jobs on namespace twins. Only the model is scripted."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from amplifier_agent import __version__
from tests.code.harbor import PYTHON
from tests.harbor.conftest import PLUG_INS
from tests.install.project import offline_index
from tests.support.images import OciLayout, base_layer, entry, layer, running_registry
from tests.support.model import KEY, calls, fails, says
from tests.support.program import ROOT
from tests.twin.world import ELSEWHERE

ADDER = {"environment/add.py": "def add(a, b):\n    return a - b\n"}
ADDS = "python3 -c 'from add import add; assert add(2, 3) == 5'"


def agent_flags(harbor):
    agent = ("-a", f"{PLUG_INS}:Agent", "-m", "anthropic/claude-sonnet-5-5")
    port = harbor.model.server.server_port
    return (*agent, "--ek", "local_images=true", "--ek", f"host_ports={port}")


def fix(operator):
    return calls("edit_file", file_path="add.py", old_string="-", new_string=operator)


@contextmanager
def server_elsewhere():
    """At the address that stands for another machine in the tests' private network."""
    with ThreadingHTTPServer((ELSEWHERE, 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://{ELSEWHERE}:{server.server_port}/"
        server.shutdown()


def answer_by_task(model, **scripts):
    """Returns each task's latest request."""
    latest = {}

    def step(request):
        latest[task := request.user_texts[0].split()[-1]] = request
        reply = [*scripts[task], says("Done.")][len(request.results)]
        return reply(request) if callable(reply) else reply

    model.always(step)
    return latest


def test_the_file_alone_scores_right_and_wrong_answers_and_shows_no_key(harbor):
    harbor.task("right", ADDS, 'workdir = "/app"\nmemory_mb = 2048', files=ADDER)
    harbor.task("wrong", ADDS, 'workdir = "/app"', files=ADDER)
    harbor.task("unpaid", "false")
    harbor.task("built", "true", image=None, files={"environment/Dockerfile": "FROM scratch\n"})
    settings = """
        workdir = "/app"
        network_mode = "no-network"
        skills_dir = "/app/skills"
        env = {GREETING = "it's $5"}
        mcp_servers = [{name = "desk", transport = "stdio", command = "python3", args = [
            "/app/server.py", '{"record": "/tmp/record"}']}]
        [agent]
        user = "daemon"
    """
    files = {
        "environment/server.py": (ROOT / "tests/mcp_client/servers/quirky.py").read_text(),
        "environment/skills/fold/SKILL.md": "---\nname: fold\ndescription: Folds paper.\n---\nDo.",
    }
    harbor.task("equipped", '[ "$(stat -c %U /tmp/mine)" = daemon ]', settings, files=files)
    listings = []

    def look_at_processes(request):
        listings.append(subprocess.check_output(["ps", "-axwwo", "command="], text=True))
        return fix("+")

    latest = answer_by_task(
        harbor.model,
        right=[look_at_processes],
        wrong=[fix("*")],
        unpaid=[fails(400, "Your credit balance is too low", "invalid_request_error")],
        equipped=[calls("bash", command="touch /tmp/mine; echo $GREETING")],
    )
    harbor.env["ANTHROPIC_API_KEY"] = key = f"{KEY}-harbor"

    trials = harbor.trials(*agent_flags(harbor), "--ak", "max_turns=7")

    assert {name: trial["error"] for name, trial in trials.items() if trial["error"]}.keys() == {
        "built",
        "unpaid",
    }, [trial["error"] for trial in trials.values()]
    rewards = {name: trial["reward"] for name, trial in trials.items()}
    assert rewards == {"right": 1, "wrong": 0, "equipped": 1, "unpaid": 0, "built": None}
    assert "cannot build a Dockerfile" in trials["built"]["error"]
    assert "Environment not found" not in harbor.output and "host_ports=" not in harbor.output
    assert trials["unpaid"]["exception_info"]["exception_type"] == "ApiUsageLimitError"

    right = trials["right"]
    usage = right["agent_result"]
    assert (usage["n_input_tokens"], usage["n_output_tokens"]) == (20, 10) and usage["cost_usd"]
    assert right["agent_info"]["version"] == __version__
    trajectory = json.loads((right["folder"] / "agent/trajectory.json").read_bytes())
    assert trajectory["steps"][-1]["message"] == "Done."

    equipped = latest["equipped"]
    assert "it's $5" in equipped.results[0] and "Folds paper." in equipped.system
    assert any("desk" in name for name in equipped.tools)
    assert "web_fetch" in latest["right"].tools and "web_fetch" not in equipped.tools

    assert latest["right"].headers["x-api-key"] == key
    assert "--max-turns 7" in listings[0] and key not in listings[0]
    kept = [path for path in harbor.site.project.glob("jobs/**/*") if path.is_file()]
    assert not [path for path in kept if key.encode() in path.read_bytes()]


def test_a_pip_install_scores_too_and_a_timeout_stops_the_agent(harbor, tmp_path):
    # A folder in place of Harbor's site-packages, which other tests share. It has the rest.
    install = [Path(sys.executable).with_name("uv"), "pip", "install", "--quiet", "--no-deps"]
    install += ["--python", PYTHON, "--target", tmp_path, ROOT, "fastjsonschema"]
    subprocess.run(install, env=harbor.site.program.env | offline_index(), check=True)
    harbor.env["PYTHONPATH"] = f"{tmp_path}:{Path(__file__).parent}"
    harbor.task("right", ADDS, 'workdir = "/app"', files=ADDER)
    harbor.task("slow", "! grep -qs 'prompt-fil[e]' /proc/*/cmdline", "[agent]\ntimeout_sec = 10")
    search = calls("grep", pattern="return a", path=".")  # It starts the program again.
    latest = answer_by_task(harbor.model, right=[search, fix("+")], slow=[harbor.model.hang])

    trials = harbor.trials(*agent_flags(harbor), environment="detaching:Detaching")

    assert (trials["right"]["reward"], trials["right"]["error"]) == (1, None)
    assert "add.py" in latest["right"].results[0]
    slow = trials["slow"]
    assert (slow["reward"], slow["exception_info"]["exception_type"]) == (1, "AgentTimeoutError")
    if "slow" in latest:  # On a very busy machine, the time may be up before the first request.
        assert slow["agent_result"]["metadata"]["terminal"]["status"] == "interrupted"


def test_a_model_on_a_port_that_the_twin_cannot_reach_is_named(harbor):
    harbor.task("closed", "false")
    *flags, _, host_ports = agent_flags(harbor)

    harbor.trials(*flags, "--ak", "flags=--max-time 1")

    assert f"--ek {host_ports}" in " ".join(harbor.output.split()) and not harbor.model.requests


def test_a_tasks_image_comes_from_a_registry_with_its_folder_user_and_network(harbor):
    layout = OciLayout(harbor.site.project / "layout")
    own = layer(entry("srv/", uid=1000), entry("srv/mark", "from the image"))
    settings = {"WorkingDir": "/srv", "User": "app", "Env": ["FLAVOUR=mint"]}
    layout.tag(layout.manifest([base_layer(bash=True), own], **settings))
    solution = {"solution/solve.sh": '#!/bin/sh\necho "$(id -un) $FLAVOUR $(cat mark)" > answer\n'}
    solved = '[ "$(cat /srv/answer)" = "app mint from the image" ]'
    with running_registry(harbor.site.project / "registry") as registry, server_elsewhere() as url:
        name = registry.push(layout.folder, "team/task:1")
        # With both, the image is the Dockerfile already built.
        files = solution | {"environment/Dockerfile": "FROM scratch\n"}
        harbor.task("pulled", solved, image=name, files=files)
        policies = {
            "public": "",
            "closed": 'network_mode = "no-network"',
            "listed": f'network_mode = "allowlist"\nallowed_hosts = ["{ELSEWHERE}"]',
            "unlisted": 'network_mode = "allowlist"\nallowed_hosts = ["other.example"]',
        }
        for task, policy in policies.items():
            harbor.task(task, f"wget -qO /dev/null {url}", policy, name, solution)
        harbor.task("missing", "true", image=f"{registry.host}/team/task:2", files=solution)
        harbor.task("local", "true", image=str(layout.folder), files=solution)

        trials = harbor.trials("-a", "oracle")

    rewards = {task: trial["reward"] for task, trial in trials.items() if not trial["error"]}
    expected = {"pulled": 1, "public": 1, "closed": 0, "listed": 1, "unlisted": 0}
    assert rewards == expected, [trial["error"] for trial in trials.values()]
    assert "team/task:2" in trials["missing"]["error"]
    assert "local_images=true" in trials["local"]["error"]


SETTINGS = """
import json, os, sys
from pathlib import Path
from amplifier_agent.integrations.harbor.agent import HarborAgent, _model_settings

for model, options in json.load(sys.stdin):
    try:
        agent = HarborAgent(Path(), model_name=model, **options)
        flags, env = _model_settings(agent.model_connection, os.environ.get)
        print(json.dumps([*flags[1::2], env]), file=sys.stderr)
    except ValueError as error:
        print(json.dumps(str(error)), file=sys.stderr)
"""


def test_each_provider_gets_its_own_key_and_address_and_no_other(harbor):
    own = {"CHAT_COMPLETIONS_API_KEY": "c", "CHAT_COMPLETIONS_BASE_URL": "http://a.example/v1"}
    keys = {"OPENAI_API_KEY": "o", "DEEPSEEK_API_KEY": "d", "OTHER": "x", **own}
    proxied = {"base_url": "http://b.example", "model_api_key_name": "OTHER"}
    models = [("openai/gpt-5.4", {}), ("openai/gpt-5.4", proxied), ("chat-completions/a/b", {})]
    models += [
        (name, {}) for name in ("deepseek/deepseek-chat", "gemini/g", "groq/g", "what", None)
    ]
    env = {name: str(value) for name, value in (harbor.env | keys).items()}

    options = {"env": env, "input": json.dumps(models), "capture_output": True, "text": True}
    said = subprocess.run([PYTHON, "-c", SETTINGS], **options).stderr

    *usable, no_key, no_own_key, unknown, none = map(json.loads, said.splitlines()[-len(models) :])
    deepseek = dict(zip(own, ("d", "https://api.deepseek.com"), strict=True))
    assert usable == [
        ["openai", "gpt-5.4", {"OPENAI_API_KEY": "o"}],
        ["openai", "gpt-5.4", {"OPENAI_API_KEY": "x", "OPENAI_BASE_URL": "http://b.example"}],
        ["chat-completions", "a/b", own],
        ["chat-completions", "deepseek-chat", deepseek],
    ]
    assert "needs GOOGLE_API_KEY" in no_key and "needs GROQ_API_KEY" in no_own_key
    assert "PROVIDER/MODEL" in unknown and "PROVIDER/MODEL" in none
