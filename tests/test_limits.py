"""docs/limits.md is generated from the constants that the code enforces."""

import re
from collections import Counter

from amplifier_agent.update.releases import MAX_BYTES
from tests.admin.limits_reference import PLACEHOLDER, TEMPLATE, reference
from tests.support.program import ROOT


def test_the_page_is_current():
    assert (ROOT / "docs/limits.md").read_text("utf-8") == reference(), (
        f"edit {TEMPLATE.relative_to(ROOT)}, and run: python3 build.py docs"
    )


def test_no_limit_is_written_by_hand():
    lines = PLACEHOLDER.sub("", TEMPLATE.read_text("utf-8")).splitlines()
    limits = [line.split("|")[2] for line in lines if line.startswith("|")]

    assert [limit for limit in limits if re.search(r"\d", limit)] == []


def test_each_constant_on_the_page_is_used_by_the_code():
    package = ROOT / "amplifier_agent"
    sources = [path.read_text("utf-8") for path in package.rglob("*.py")]
    unused = []
    for module, expression in PLACEHOLDER.findall(TEMPLATE.read_text("utf-8")):
        if not module.startswith("/"):
            dotted = f"amplifier_agent.{module.replace('/', '.')} import"
            own = next(
                p for p in (f"{module}.py", f"{module}/__init__.py") if (package / p).exists()
            )
            texts = [(package / own).read_text("utf-8"), *(s for s in sources if dotted in s)]
            words = Counter(re.findall(r"\w+", "\n".join(texts)))
            unused += [
                name for name in re.findall(r"\b[A-Z_]{2,}\b", expression) if words[name] < 2
            ]

    assert unused == []


def test_the_installer_has_the_download_limit_of_update():
    assert f"--max-filesize {MAX_BYTES} " in (ROOT / "install.sh").read_text()
