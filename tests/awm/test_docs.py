"""The examples in the manual work."""

import re
import subprocess

from tests.support.program import ROOT, need


def yaml_blocks(page):
    return re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_four_files_work_together(awm):
    for block in yaml_blocks("awm-files.md"):
        awm.write(f".awm/awm-{block.split('.')[1]}.yaml", block)
    awm.open(text="Round refunds")
    awm.write("src/app.py", "two\n")

    assert awm("status")["summary"]["ready"]
    assert awm.verify("--dry-run")["selected_test_ids"] == ["unit"]
    assert re.fullmatch("verify:tests is missing.*review:cross-llm is missing.*", awm.issues())


def test_the_sample_workflow_is_valid():
    (workflow,) = yaml_blocks("awm-integrations.md")

    subprocess.run([need("actionlint"), "-"], input=workflow, text=True, check=True)
