"""docs/limits.md states the values that the code uses."""

import ast
import re
from functools import cache

import pytest

from tests.support.program import ROOT

# Words from a row's first cell, and its constants: a package or module, then the names in it.
ROWS = {
    "`--prompt-file`": "cli/run MAX_PROMPT_BYTES",
    "A JSON file of settings": "core/jsonio MAX_FILE_BYTES MAX_DEPTH",
    "A YAML file or front matter": "core/user_yaml MAX_BYTES MAX_DEPTH MAX_VALUES",
    "A skill or mode file": "bundle MAX_BYTES",
    "a skills folder": "bundle MAX_DEPTH",
    "skills of one git URL": "bundle MAX_FETCHED_FILES MAX_FETCHED_BYTES",
    "An event's line": "protocol MAX_LINE_BYTES",
    "`AGENTS.md`": "bundle MAX_CHARACTERS",
    "What one instruction file imports": "bundle MAX_IMPORTED_CHARACTERS MAX_IMPORT_DEPTH",
    "A skill's or agent's description": "bundle MAX_DESCRIPTION",
    "Text from a hook": "settings MAX_TEXT_CHARACTERS",
    "Objections of a `Stop` hook": "engine MAX_STOP_BLOCKS",
    "A command that rules apply to": "settings MAX_NESTING MAX_WRAPPED_WORDS",
    "A session id": "store MAX_NAME_BYTES",
    "Continuations": "engine MAX_CONTINUATIONS",
    "The same call": "engine WARN_AFTER STOP_AFTER",
    "The project overview": "engine/project_overview MAX_BYTES GIT_SECONDS",
    "Any tool's result": "engine MAX_RESULT_CHARACTERS",
    "A check's output": "checks OUTPUT_CHARACTERS FEEDBACK_CHARACTERS",
    "files changed in a sandbox": "environments MAX_BYTES",
    "A path that comes back": "environments MAX_PATH_CHARACTERS MAX_DEPTH",
    "that a sandbox copies": "environments MAX_COPIED_FILES MAX_COPIED_BYTES",
    "merged line by line": "environments MAX_TEXT_BYTES",
    "the project keeps changing": "environments MAX_ATTEMPTS",
    "`sessions diff`": "environments MAX_DIFF_FILE_BYTES",
    "One event of a model's stream": "core MAX_EVENT_BYTES",
    "A model's whole response": "core MAX_RESPONSE_BYTES",
    "A provider's silence": "core CONNECT_SECONDS",
    "A wait that a provider asks for": "providers MAX_RETRY_AFTER",
    "a list of models": "providers MAX_PAGES",
    "`models list --timeout`": "cli/models _MAX_SECONDS",
    "`auth set`": "providers MAX_KEY_BYTES",
    "api_key_command": "providers COMMAND_SECONDS MAX_KEY_BYTES",
    "The credentials file": "core/jsonio MAX_FILE_BYTES",
    "A page of `read_file`": "tools/read_file PAGE_LINES PAGE_CHARACTERS LINE_BYTES",
    "A folder given to `read_file`": "tools MAX_NAMES",
    "An image for `read_file`": "core MAX_IMAGE_BYTES",
    "A file that a tool changes": "tools MAX_EDIT_BYTES",
    "One `edit_file`": "tools MAX_REPLACEMENTS MAX_EDIT_BYTES",
    "One `apply_patch`": "tools MAX_HUNKS",
    "A `bash` command |": "tools MAX_COMMAND_BYTES",
    "A `bash` command's time": "tools/bash DEFAULT_SECONDS",
    "A `bash` command's output": "tools/bash SHORT_BYTES FULL_BYTES",
    "A pattern for": ". MAX_PATTERN_CHARACTERS MAX_ALTERNATIVES",
    "A search's time": "tools SEARCH_SECONDS",
    "A search's answer": "tools DEFAULT_RESULTS MAX_FILES",
    "Lines around a match": "tools MAX_CONTEXT_LINES",
    "A line that `grep` searches": "tools MAX_LINE_BYTES",
    "A `.gitignore`": "core MAX_IGNORE_BYTES",
    "MCP servers in one file": "mcp MAX_SERVERS",
    "Attempts at one MCP call": "mcp _MAX_ROUNDS",
    "One MCP message": "core MAX_MESSAGE_BYTES",
    "one list of an MCP server": "mcp MAX_LISTED",
    "An MCP server's resources": "mcp MAX_RESOURCE_TOOLS",
    "MCP tools offered": "mcp MAX_TOOLS",
    "An MCP tool's input schema": "mcp MAX_SCHEMA_BYTES",
    "An MCP tool's description": "mcp MAX_DESCRIPTION",
    "An MCP server's instructions": "mcp MAX_INSTRUCTIONS",
    "`mcp login`": "mcp LOGIN_SECONDS REQUEST_SECONDS MAX_RESPONSE_BYTES",
    "An MCP result": "mcp DEFAULT_CONTENT_SIZE MAX_IMAGES",
    "An MCP server's log": "mcp MAX_LOG_BYTES MAX_LOG_LINE_BYTES",
    "A web fetch or search": "tools MAX_REDIRECTS",
    "A fetched page": "tools/web MAX_BYTES",
    "The links of a page": "tools _MAX_LINK_CHARACTERS",
    "One part of a fetched page": "tools/web_fetch MAX_CHARACTERS",
    "A search query": "tools MAX_QUERY_CHARACTERS",
    "`code`'s task": "cli/code MAX_TASK_BYTES",
    "Corrections of an answer": "checks MAX_CORRECTIONS",
    "Model replies in a `code` task": "cli/code DEFAULT_MAX_TURNS",
    "the Up key": "cli/code MAX_STORED_CHARACTERS",
    "attached with `@`": "cli/code MAX_ATTACHED_BYTES",
    "`!` or `/check`": "cli/code _SHARED_CHARACTERS",
    "What `/rewind` records": "environments/snapshots MAX_FILES MAX_FILE_BYTES",
    "A file of tasks": "batch MAX_TASK_FILE_BYTES MAX_TASKS MAX_ID_CHARACTERS",
    "`-j`": "cli/batch MAX_JOBS",
    "Restarts of a task": "batch MAX_RESTARTS",
    "Diffs in a batch's report": "cli/batch MAX_SHOWN_DIFF_BYTES MAX_SHOWN_TOTAL_BYTES",
    "Turns at once": "server MAX_TURNS",
    "Replies whose reasoning": "server MAX_REPLIES",
    "Open connections |": "server MAX_CONNECTIONS",
    "A request's body": "server MAX_BODY_BYTES",
    "A request that stalls": "server READ_TIMEOUT_SECONDS MIN_BYTES_PER_SECOND",
    "A connection between requests": "server IDLE_SECONDS",
    "A client that does not read": "server SEND_SECONDS",
    "A session header": "server MAX_VALUE_BYTES",
    "A twin's profile": "twin MAX_TEXT",
    "A container image": "twin MAX_LAYERS MAX_IMAGE_BYTES MAX_IMAGE_FILES MAX_DOCUMENT_BYTES",
    "A registry that": "twin/images REGISTRY_IDLE_SECONDS",
    "Output of `twin exec`": "cli/twin MAX_OUTPUT",
    "A setup or update command": "twin COMMAND_SECONDS",
    "A clone, a wheel's build": "twin _BUILD_SECONDS",
    "An HTTP head": "twin MAX_HEAD_BYTES MAX_HEADERS",
    "Open connections at a twin": "twin MAX_CONNECTIONS",
    "A check's or reviewer's time": "awm DEFAULT_TIMEOUT",
    "A check's or reviewer's output": "awm EXCERPT_BYTES",
    "`AWM_*_JSON`": "awm MAX_VARIABLE_BYTES",
    "A file in `fetch`": "awm MAX_FILE_BYTES",
    "a project without git": "awm MAX_FILES_WITHOUT_GIT",
    "Waiting for the database": "awm BUSY_SECONDS",
    "or for git": "core/git TIMEOUT_SECONDS",
    "`install.sh` or `update`": "update MAX_BYTES",
}
UNITS = {"": 1, " KiB": 1 << 10, " MiB": 1 << 20, " GiB": 1 << 30}


@cache
def assignments(path):
    return [node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.Assign)]


def constant(scope, name):
    folder = ROOT / "amplifier_agent" / scope
    paths = folder.rglob("*.py") if folder.is_dir() else [folder.with_suffix(".py")]
    found = [n.value for p in paths for n in assignments(p) if ast.unparse(n.targets[0]) == name]
    assert len(found) == 1, f"{scope} defines {name} {len(found)} times"
    return eval(ast.unparse(found[0]), {})


@pytest.mark.parametrize("words", ROWS)
def test_the_documented_limit_is_the_constant(words):
    lines = (ROOT / "docs/limits.md").read_text().splitlines()
    rows = [line.split("|") for line in lines if line.startswith("|")]
    (limit,) = [cells[2] for cells in rows if words in f"{cells[1]}|"]
    numbers = re.findall(r"(\d+(?:,\d{3})*)( [KMG]iB)?", limit)
    documented = {int(digits.replace(",", "")) * UNITS[unit] for digits, unit in numbers}

    scope, *names = ROWS[words].split()
    assert {constant(scope, name) for name in names} <= documented
