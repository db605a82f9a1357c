#!/usr/bin/env python3
"""Checks a feature's plan against docs/feature-plans.md. `awm verify` runs it."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

STAGES = ("stage:spec-outline", "stage:refined-spec", "stage:implementation-plan")
FIELDS = ("title", "objective", "in_scope", "out_of_scope")


def fetch_plan(key: str) -> dict[str, Any]:
    """Empty if the receipt has no plan."""
    program = shutil.which(os.environ.get("AWM_EXECUTABLE", "amplifier-agent"))
    awm = [program, "awm"] if program else ["awm"]
    env = {**os.environ, "AWM_LOG_SINK": "stderr"}
    try:
        ran = subprocess.run([*awm, "fetch", "--key", key], stdout=subprocess.PIPE, env=env)
    except OSError as error:
        sys.exit(f"awm cannot be run: {error}")
    if ran.returncode:
        sys.exit(f"awm could not fetch {key}: {ran.stdout.decode()}")
    items = json.loads(ran.stdout)["result"]["items"]
    return dict(json.loads(items[0]["content"])) if items else {}


def problems(plan: dict[str, Any]) -> Iterator[str]:
    is_root = plan["kind"] == "feature"
    tasks = {task["key"]: task for task in plan["tasks"]}
    parents = {task.get("parent_task_key") for task in tasks.values()}
    for field in FIELDS if is_root else (*FIELDS, "parent_plan_key"):
        if not plan.get(field):
            yield f"The plan needs {field}."
    for key in (*STAGES, "verify:tests") if is_root else ("verify:tests",):
        if key not in tasks:
            yield f"The plan needs the task {key}."
        elif key in STAGES and key not in parents:
            yield f"{key} needs a task under it."
    for key, task in tasks.items():
        is_step = key not in parents and not key.startswith(("stage:", "verify:", "review:"))
        if is_step and not task.get("acceptance_criteria"):
            yield f"{key} needs acceptance_criteria."
        for other in filter(None, [task.get("parent_task_key"), *task.get("depends_on", [])]):
            if other not in tasks:
                yield f"{key} names {other}, which is not in the plan."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plan-key", default=os.environ.get("AWM_PLAN_KEY"))
    key = parser.parse_args().plan_key
    plan = fetch_plan(key) if key else {}
    if plan.get("kind") not in ("feature", "feature_stream"):
        print("There is no feature plan to check.")
        return 0
    found = list(problems(plan))
    print("\n".join(found) or f"{key} follows docs/feature-plans.md.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
