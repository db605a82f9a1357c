"""`apply_patch`."""

import random
import subprocess

from tests.support.caps import capped
from tests.support.model import calls
from tests.support.program import need

TWINS = b"class A:\n  def f():\n    pass\nclass B:\n  def f():\n    pass\n"
B_CHANGED = TWINS[:-5] + b"x\n"


def patch(path, diff, kind="update_file"):
    return calls("apply_patch", type=kind, path=path, diff=diff)


APPLIED = {
    "bare": (b"a\nb\n", " a\n-b\n+c", b"a\nc\n"),
    "envelope": (b"a\n", "*** Begin Patch\n*** Update File: x\n@@\n-a\n+b\n*** End Patch", b"b\n"),
    "fenced": (b"a\n", "```diff\n-a\n+b\n\n```\n", b"b\n"),
    "anchors": (TWINS, "@@ class B:\n@@ def f():\n-    pass\n+    x\n", B_CHANGED),
    "anchor as context": (
        TWINS,
        "@@ class B\n class B:\n   def f():\n-    pass\n+    x",
        B_CHANGED,
    ),
    "shared anchor": (b"f\na\nb\n", "@@ f\n-a\n+A\n@@ f\n-b\n+B", b"f\nA\nB\n"),
    "end of file": (TWINS, "@@\n-    pass\n+    x\n*** End of File", B_CHANGED),
    "both twins": (b"a\nb\na\n", "@@\n-a\n+1\n@@\n-a\n+2", b"1\nb\n2\n"),
    "after an anchor": (b"a\nb\n", "@@ a\n+x", b"a\nx\nb\n"),
    "appended": (b"a\r\nb", "@@\n+x", b"a\r\nb\r\nx"),
    "out of order": (b"a\nb\n", "@@\n-b\n+B\n@@\n-a\n+A", b"A\nB\n"),
    "loose context": (b"a  \nb\n", " a\n-b\n+c", b"a  \nc\n"),
    "blank context": (b"a\n\nb\n", " a\n\n-b\n+c\n\n", b"a\n\nc\n"),
    "wrong numbers": (TWINS, "@@ -60,7 +60,9 @@\n-    pass\n+    x\n", B_CHANGED),
    "like a header": (b"-- a\n", "@@ -1 +1 @@\n--- a\n+++ b\n", b"++ b\n"),
    "crlf diff": (b"a\nb\n", "@@\r\n a\r\n-b\r\n+c\r\n", b"a\nc\n"),
    "windows": (b"\xef\xbb\xbfa\r\n\xe9\r\n", "-a\n+b\n+c", b"\xef\xbb\xbfb\r\nc\r\n\xe9\r\n"),
    "empty file": (b"", "@@ -0,0 +1 @@\n+a\n", b"a\n"),
}

REFUSED = {
    "Hunk 2 has context": "@@ class A:\n-    pass\n+    x\n@@\n-class Bee:\n+y",
    "nearest text:\n4\tclass B:": "@@\n-class B(Base):\n+y",
    "matches at lines 3, 6": "@@\n-    pass\n+    x",
    "after @@ that is not": "@@ class C:\n-    pass\n+    x",
    "Line 2 of the diff": "@@\nclass A:\n+x",
    "changes nothing": "@@\n class A:",
    "no file b.": "--- a\n+++ a\n@@ -1 +1 @@\n-class A:\n+x\n--- b\n+++ b\n@@\n+y",
    "no file c.": "*** Update File: a\n-class A:\n+x\n*** Delete File: c",
    "a: Nothing was changed. Hunk 1": "*** Add File: b\n+x\n*** Update File: a\n-absent\n+x",
    "does not move": "*** Update File: a\n*** Move to: b\n-class A:\n+x",
    "the same lines": "@@\n-class A:\n+x\n@@\n-class A:\n+y",
    "over 1,000 hunks": "@@\n+x\n" * 1001,
}


def test_the_forms_that_models_write(program, answers):
    for name, case in APPLIED.items():
        program.write(name, case[0])
    results = answers(*(patch(name, case[1]) for name, case in APPLIED.items()))
    assert results == [f"Updated {name}." for name in APPLIED]
    found = {name: (program.project / name).read_bytes() for name in APPLIED}
    assert found == {name: case[2] for name, case in APPLIED.items()}


def test_a_refused_patch_says_why_and_changes_nothing(program, answers):
    path = program.write("a", TWINS)
    results = answers(*(patch("a", diff) for diff in REFUSED.values()))
    for words, answer in zip(REFUSED, results, strict=True):
        assert words in answer
    assert path.read_bytes() == TWINS and list(program.project.iterdir()) == [path]


def test_other_indentation_applies_with_a_warning(program, answers):
    path = program.write("a", "\ta\n\tb\n")
    (answer,) = answers(patch("a", "     a\n-    b\n+    c"))
    assert "indented differently" in answer
    assert path.read_text() == "\ta\n    c\n"


def test_diffs_that_git_made(program, answers, tmp_path):
    rng = random.Random(3)
    pool = ["a", "b", "", " a", "-- x", "++ y", "@@", "*** End Patch", "\\ c"]
    expected, patches = {}, []
    for name in map(str, range(120)):
        old = rng.choices(pool, k=rng.randint(0, 25))
        new = [rng.choice(pool) if rng.random() < 0.2 else x for x in old if rng.random() < 0.9]
        new.insert(rng.randint(0, len(new)), "new")
        ending = rng.choice(["\n", "\r\n"]) if len(old) > 1 else "\n"
        before, after = (ending.join(x) + rng.choice([ending, ""]) * bool(x) for x in (old, new))
        files = program.write(name, before), program.write(tmp_path / "new", after)
        argv = [need("git"), "diff", "--no-index", f"-U{rng.choice([0, 1, 3])}", *files]
        diff = subprocess.run(argv, capture_output=True, env=program.env).stdout.decode()
        patches.append(patch(name, diff))
        expected[name] = after.encode()
    answers(*patches)
    assert {name: (program.project / name).read_bytes() for name in expected} == expected


def test_creating_and_deleting(program, answers):
    kept = program.write("kept", "a")
    (program.project / "link").symlink_to("kept")
    unified = "--- /dev/null\n+++ b/x\n@@ -0,0 +1 @@\n+a\n\\ No newline at end of file\n"
    results = answers(
        patch("new/v4a", "+a\n+\n+b", "create_file"),
        patch("new/unified", unified, "create_file"),
        patch("new/plain", "a\n b\n", "create_file"),
        calls("apply_patch", type="delete_file", path="link"),
        patch("kept", "+b", "create_file"),
        patch("half", "+a\n-b", "create_file"),
        patch("link", "", "delete_file"),
    )
    made = {path.name: path.read_text() for path in (program.project / "new").iterdir()}
    assert made == {"v4a": "a\n\nb\n", "unified": "a", "plain": "a\n b\n"}
    assert results[3] == "Deleted link."
    assert "kept exists" in results[4]
    assert "every line starts with +" in results[5]
    assert "no file link" in results[6]
    assert kept.read_text() == "a"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(folder)): path.read_text() for path in files}


SEVERAL = """*** Begin Patch
*** Update File: a
-one
+two
*** Delete File: gone
*** Delete File: replaced
*** Add File: replaced
+fresh
*** Add File: new/b
+made
*** Update File: a
-two
+three
*** End Patch"""


def test_several_files_in_one_call(program, answers):
    for name in ("a", "gone", "replaced"):
        program.write(name, "one\n")

    (result,) = answers(calls("apply_patch", diff=SEVERAL))

    assert result == "Updated a.\nDeleted gone.\nUpdated replaced.\nCreated new/b."
    assert contents(program.project) == {"a": "three\n", "replaced": "fresh\n", "new/b": "made\n"}


def test_a_write_that_fails_rolls_back_the_others(program, answers):
    before = dict.fromkeys(("a", "gone", "replaced", "new"), "one\n")  # `new` is not a folder.
    for name, text in before.items():
        program.write(name, text)

    (result,) = answers(calls("apply_patch", diff=SEVERAL))

    assert result.endswith("Nothing was changed.") and contents(program.project) == before


def test_a_git_diff_of_several_files(program, answers):
    def git(*words):
        argv = [need("git"), "-c", "user.name=a", "-c", "user.email=a@b", *words]
        return subprocess.check_output(argv, cwd=program.project, env=program.env, text=True)

    for name in ("a/x", "café.txt", "two words", "gone"):
        program.write(name, f"{name}\n-- old\n")
    git("init", "-q"), git("add", "."), git("commit", "-qm.")
    for name in ("a/x", "café.txt", "two words", "b/new"):
        program.write(name, f"{name}\n++ new\n")
    program.write("empty file", "")
    (program.project / "gone").unlink()
    git("add", ".")
    expected, diff = contents(program.project), git("diff", "--cached", "--no-renames")
    git("reset", "-q", "--hard")

    answers(calls("apply_patch", diff=diff))

    assert contents(program.project) == expected


def test_a_long_hunk_in_a_repetitive_file_fails_quickly(program, answers):
    program.write("a", "a\n" * 500_000)
    half = " a\n" * 10_000
    diff = f"@@ -400000,1 +1,1 @@\n{half}-b\n{half}"
    (answer,) = answers(patch("a", diff), preexec_fn=capped(cpu_seconds=10))
    assert answer.startswith("Nothing was changed")
