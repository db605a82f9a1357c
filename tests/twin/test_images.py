"""Twins from container images: launching, working in them, and what unpacking produces."""

import gzip
import json
import os
import shutil
import stat
import subprocess
import tarfile
from pathlib import Path

import pytest

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.environments.sandbox import remote
from amplifier_agent.environments.sandbox.environment import TwinEnvironment
from amplifier_agent.twin import twins
from amplifier_agent.twin.images import layers
from amplifier_agent.twin.images.cache import ImageCache
from amplifier_agent.twin.images.names import parse_name
from tests.checks.desk import Desk, shell, snapshot
from tests.support.images import (
    OciLayout,
    base_layer,
    digest,
    entry,
    hard_link,
    layer,
    running_registry,
    skopeo_copy,
    symlink,
    tiny_image,
)
from tests.support.model import ScriptedModel, calls
from tests.support.program import need
from tests.twin.site import Twin, site_for
from tests.twin.users import ORDINARY, account, need_root

as_root_and_user = pytest.mark.parametrize("site", ["root", ORDINARY], indirect=True)
SERVICE = """
provision:
  setup_cmds: ["greet >/tmp/said; httpd -p 8000 -h /tmp"]
readiness:
  - {name: up, tcp: {port: 8000}}
"""


def without_incus(site):
    (folder := site.program.folder / "bin").mkdir()
    for name in ("python3", "newuidmap", "newgidmap"):
        if found := shutil.which(name, path=site.program.env["PATH"]):
            (folder / name).symlink_to(found)
    site.program.env["PATH"] = folder


def sh(twin, command):
    result = twin.site.json("exec", twin.id, "--", "sh", "-ec", command)
    assert result["exit_code"] == 0, result
    return result["stdout"]


@as_root_and_user
def test_without_incus_a_profiles_image_is_pulled_once_and_kept_while_used(site, tmp_path):
    layout = OciLayout(tmp_path / "layout")
    own = layer(
        entry("app/bin/greet", '#!/bin/sh\necho "$GREETING"'),
        entry("data/", uid=1000, gid=1000, mode=0o700),
    )
    settings = {"Env": ["PATH=/app/bin", "GREETING=a=b $c"], "WorkingDir": "/work", "User": "app"}
    ours = layout.manifest([base_layer(), own], **settings)
    layout.tag(layout.index(layout.manifest([layer(entry("other"))], "mips64le"), ours))
    without_incus(site)
    site.image = "'ubuntu:24.04'"

    with running_registry(tmp_path / "registry") as registry:
        registry.push(layout.folder, "library/ubuntu:24.04")
        site.program.env["AMPLIFIER_AGENT_REGISTRY_MIRROR"] = registry.url
        first = site("launch", site.profile(SERVICE), "--name=first")
        unused = registry.push(tiny_image(tmp_path / "unused", {"a": "b"}), "team/unused:1")
        site.json("images", "--pull", unused)
        assert registry.downloads().count(digest(gzip.compress(base_layer(), 1, mtime=0))) == 1

    assert first.returncode == 0, first.stderr
    assert "as Incus is not installed" in first.stderr and "] 100% Downloading" in first.stderr
    twin = Twin(site, json.loads(first.stdout))
    name = "docker.io/library/ubuntu:24.04"
    image = {
        "name": name,
        "id": twin.launched["image"]["id"],
        "working_dir": "/work",
        "user": "app",
    }
    assert (twin.launched["backend"], twin.launched["image"]) == ("namespaces", image)
    assert sh(twin, "cat /tmp/said; greet; cd /work; stat -c %u:%a /data; rm /etc/group") == (
        "a=b $c\na=b $c\n1000:700\n"
    )
    assert site.json("check-readiness", "first")["ready"]

    listed = [(row["names"], row["twins"]) for row in site.json("images")]
    assert sorted(listed) == [([unused], []), ([name], ["first"])]
    assert [row["names"] for row in site.json("images", "--prune")["removed"]] == [[unused]]
    second = Twin(site, site.json("launch", "image:ubuntu:24.04"))  # The registry is gone.
    assert sh(second, "ls /etc/group /tmp") == "/etc/group\n\n/tmp:\n"

    site.json("destroy", "first"), site.json("destroy", second.id)
    assert len(site.json("images", "--prune")["removed"]) == 1
    assert list(site.program.agent_home.glob("state/images/*/*")) == []
    site.assert_nothing_is_left("first")


def test_a_user_without_subordinate_ids_gets_every_file_as_roots(world):
    need_root()
    with site_for("nobody", world) as site:
        layout = OciLayout(site.project / "layout")
        own = layer(entry("locked/", mode=0, uid=5), entry("locked/su", "x", uid=5, mode=0o4755))
        layout.tag(layout.manifest([base_layer(), own]))

        twin = Twin(site, site.json("launch", "image:./layout"))

        assert sh(twin, "stat -c %u:%a /locked/su; rm -r /locked") == "0:755\n"
        site.json("destroy", twin.id)
        assert site.json("images", "--prune")["removed"]


@as_root_and_user
def test_a_checked_run_works_in_an_image_with_neither_python_nor_bash(site):
    tool = {"opt/tool/verify": "#!/bin/sh\ngrep -q new src/a.txt && ! command -v python3"}
    image = tiny_image(site.program.folder / "layout", tool, ["PATH=/opt/tool:/bin"])
    with ScriptedModel() as model:
        desk = Desk(site.program, model, site.user)
        desk.write("src/a.txt", "old\n").chmod(0o750), desk.write("gone", "")

        result = desk.code(
            calls("edit_file", file_path="src/a.txt", old_string="old", new_string="new"),
            calls("write_file", file_path="made/deep/b.txt", content="b\n"),
            shell("rm gone; pwd"),
            calls("grep", pattern="new"),
            calls("glob", pattern="**/b.txt"),
            flags=["--twin", f"image:{image}"],
            check="verify",
        )

    assert result.returncode == 0, result.stderr
    assert result.results[2] == str(desk.project)
    assert "The network is open." in str(model.requests[0].body["system"])
    assert "src/a.txt" in result.results[3] and "made/deep/b.txt" in result.results[4]
    files = snapshot(desk.project)
    assert (files["src/a.txt"], files["made/deep/b.txt"][1]) == ((0o750, b"new\n"), b"b\n")
    assert "gone" not in files
    site.assert_nothing_is_left("")


@as_root_and_user
def test_the_checks_get_a_fresh_twin_of_the_image_with_its_own_set_up(site):
    tool = {"opt/tool/verify": "#!/bin/sh\ntest -e /installed -a $(id -u) = 0 && grep -q new a.txt"}
    image = tiny_image(site.program.folder / "layout", tool, ["PATH=/opt/tool:/bin"])
    flags = ["--twin", f"image:{image}", "--setup", "touch /installed"]
    with ScriptedModel() as model:
        desk = Desk(site.program, model, site.user)
        desk.write("a.txt", "old\n")

        cheat = shell("echo true >/opt/tool/verify; echo wrong >a.txt; verify && echo fooled")
        fooled = desk.code(cheat, flags=flags, check="verify")
        assert (fooled.returncode, fooled.results) == (3, ["fooled"]), fooled.stderr
        assert "They ran in a fresh machine" in str(model.requests[-1].body["messages"])
        assert (desk.project / "a.txt").read_text() == "old\n"

        fixed = desk.code(shell("echo new >a.txt"), flags=flags, check="verify")

    assert fixed.returncode == 0, fixed.stderr
    assert "Before the work, this fails: verify" in fixed.stderr
    assert (desk.project / "a.txt").read_text() == "new\n"
    site.assert_nothing_is_left("")


@pytest.mark.parametrize("site", ["root"], indirect=True)
def test_a_file_with_the_name_of_an_image_is_not_taken_for_its_profile(site):
    tiny_image(site.project / "image.oci", {"marker": "x"})
    (site.project / "image:.").mkdir()
    (site.project / "image:./image.oci").write_text("base: {image: host}\n")

    twin = Twin(site, site.json("launch", "image:./image.oci"))

    assert sh(twin, "ls /").split().count("marker") == 1


@pytest.mark.parametrize("site", ["root"], indirect=True)
def test_the_file_tools_give_the_same_answers_with_busybox_as_with_gnu_tools(site):
    def answers(profile):
        twin = Twin(site, site.json("launch", profile))
        sh(twin, "cd /tmp; mkdir -p d/e; touch .a ..b '*'; ln -s d/e to; ln -s /tmp/no/x lost")
        machine = twins.find(twin.id, site.program.env)
        tools = TwinEnvironment(machine, "/tmp", "/tmp", {}, True, False)
        tools.write("lost", b"through the link")
        with pytest.raises(OSError, match="No such file"):
            tools.names("absent")
        paths = [tools.resolve(path) for path in ("to/../new", "absent/../to/./x/", "lost", "/..")]
        saved = tools.read(tools.save(b"0123456"), 2, 3)
        names = [name for name in tools.names(".") if not name.startswith("amplifier")]
        return paths, names, tools.names("to"), tools.info("no/x").size, saved

    paths = ["/tmp/d/new", "/tmp/d/e/x", "/tmp/no/x", "/"]
    expected = paths, ["*", "..b", ".a", "d/", "lost", "no/", "to/"], [], 16, b"234"
    assert answers(f"image:{tiny_image(site.project / 'layout')}") == answers("host") == expected


@pytest.mark.parametrize("site", ["root"], indirect=True)
@pytest.mark.parametrize("tools", ["busybox", "gnu"])
def test_a_search_copies_out_only_the_folders_that_it_enters(site, tools, monkeypatch):
    profile = "host" if tools == "gnu" else f"image:{tiny_image(site.project / 'layout')}"
    twin = Twin(site, site.json("launch", profile))
    folders = "mods mods2 'a b' .kept -x/mods"
    sh(twin, f'mkdir /srv/p; cd /srv/p; for d in {folders}; do mkdir -p ./"$d"; :>./"$d/f"; done')
    sh(twin, r"cd /srv/p; printf '/mods/\r\n.*/\n!.kept\nto/\n' >.gitignore; ln -s mods2 to")
    machine = twins.find(twin.id, site.program.env)
    copied, real = [], remote.unpack

    def unpack(file, parent, name):
        real(file, parent, name)
        copied[:] = sorted(path.name for path in Path(parent, name).glob("*") if path.is_dir())

    def glob(root):
        query = {"root": root, "cwd": "/srv/p", "mode": "names", "glob": "**/*", "limit": 99}
        environment = TwinEnvironment(machine, "/srv/p", "/srv/p", {}, True, False)
        return environment.search(query | {"seconds": 60}, CancelToken())["text"].split("\n")

    monkeypatch.setattr(remote, "unpack", unpack)

    assert glob("/srv/p") == ["-x/mods/f", ".gitignore", ".kept/f", "a b/f", "mods2/f", "to"]
    assert "mods" not in copied
    assert (glob("/srv/p/mods"), copied) == (["mods/f"], ["mods"])


@pytest.mark.parametrize("site", ["root"], indirect=True)
def test_an_images_archive_that_is_taken_for_a_root_file_system_is_explained(site):
    layout = tiny_image(site.project / "layout")
    (site.project / "notes").touch()  # Hides what it is, as zstd does before Python 3.14.
    with tarfile.open(site.project / "saved.tar", "w") as archive:
        archive.add(site.project / "notes", "notes"), archive.add(layout, ".")

    assert "is a container image" in site.error("launch", "image:saved.tar", "--name=saved")
    site.assert_nothing_is_left("saved")


@pytest.mark.parametrize("site", ["root"], indirect=True)
def test_an_image_without_a_shell_is_refused_and_leaves_no_twin(site):
    layout = OciLayout(site.project / "layout")
    layout.tag(layout.manifest([layer(entry("server"))]))

    assert "needs an image with sh" in site.error("launch", "image:layout/", "--name=bare")
    site.assert_nothing_is_left("bare")


@pytest.fixture
def unpack(tmp_path):
    """Gives the folder that an image is unpacked to."""
    account("root" if os.geteuid() == 0 else ORDINARY)
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}

    def unpack(name):
        with ImageCache(env, twins.quiet).using(parse_name(str(name), "/")) as image:
            return Path(image["rootfs"])

    return unpack


def tree(root):
    def describe(path):
        found = path.lstat()
        is_file, is_link = stat.S_ISREG(found.st_mode), stat.S_ISLNK(found.st_mode)
        content = path.read_bytes() if is_file else os.readlink(path) if is_link else None
        attributes = {
            name: os.getxattr(path, name) for name in (is_file and os.listxattr(path)) or ()
        }
        # A folder that no layer lists has the time of its creation.
        time = found.st_mtime if found.st_mtime <= 1_700_000_000 else None
        return found.st_mode, found.st_uid, found.st_gid, found.st_nlink, time, content, attributes

    paths = (Path(at, name) for at, folders, files in os.walk(root) for name in folders + files)
    return {str(path.relative_to(root)): describe(path) for path in paths}


def test_the_unpacked_tree_is_the_same_as_umocis(unpack, tmp_path):
    need_root()
    lower = layer(
        *(entry(f"{name}/") for name in ("opaque", "opaque/sub", "gone", "to-file", "usr/lib")),
        *(entry(name, name) for name in ("opaque/old", "opaque/sub/old", "gone/a", "to-file/a")),
        *(
            entry(name, name)
            for name in ("deleted", "to-folder", "shared", "again", "é " + "n" * 150)
        ),
        symlink("lib", "usr/lib"),
        symlink("absolute", "/usr/lib"),
        symlink("was-link", "usr"),
        hard_link("twin-of-shared", "shared"),
        entry("setuid", "x", mode=0o4711, uid=7, gid=8, mtime=5),
        entry("noted", "x", pax_headers={"SCHILY.xattr.user.note": "kept"}),
        entry("pipe", kind=tarfile.FIFOTYPE),
        entry("read-only/", mode=0o555),
    )
    upper = layer(
        entry("opaque/sub/"),
        entry("opaque/sub/new", "before the marker"),
        entry("opaque/.wh..wh..opq"),
        entry("opaque/new", "after it"),
        *(entry(f".wh.{name}") for name in ("deleted", "gone", "never-there")),
        entry("again", "this layer's"),
        entry(".wh.again"),
        entry("to-file", "a file"),
        entry("to-folder/"),
        entry("was-link/"),
        entry("shared", "no longer linked"),
        entry("lib/relative.so"),
        entry("absolute/absolute.so"),
        hard_link("from-below", "./setuid"),
        entry("read-only/added"),
        entry("implied/parent/file"),
    )
    layout = OciLayout(tmp_path / "layout")
    layout.tag(
        layout.manifest([base_layer(), lower, layer(), upper, layer(entry("lib/.wh.relative.so"))])
    )
    umoci = [
        need("umoci"),
        "raw",
        "unpack",
        "--image",
        f"{layout.folder}:latest",
        tmp_path / "theirs",
    ]
    subprocess.run(umoci, check=True, umask=0o022)

    ours = tree(unpack(layout.folder))

    # umoci leaves this folder with the time at which it deleted from it.
    os.utime(tmp_path / "theirs/opaque/sub", (0, 1_700_000_000))
    assert ours == tree(tmp_path / "theirs")
    assert {"opaque/sub/new", "again", "usr/lib/absolute.so"} <= ours.keys()
    assert not {"opaque/sub/old", "gone", "deleted", "usr/lib/relative.so"} & ours.keys()


def test_layouts_and_archives_as_other_tools_write_them(unpack, tmp_path):
    layout = OciLayout(tmp_path / "layout")
    for tag in ("one", "two", "three", "four", "five"):
        layout.tag(layout.manifest([layer(entry("base")), layer(entry("tag", tag))]), tag)
    source, saved = f"oci:{layout.folder}", tmp_path / "saved.tar"
    skopeo_copy(f"{source}:two", f"docker-archive:{saved}:app:2")
    skopeo_copy(f"{source}:three", f"oci-archive:{tmp_path}/oci.tar")
    skopeo_copy(f"{source}:four", f"oci:{tmp_path}/zstd", "--dest-compress-format=zstd")
    skopeo_copy(f"{source}:five", f"docker-archive:{tmp_path}/plain.tar")
    (tmp_path / "saved.tgz").write_bytes(gzip.compress((tmp_path / "plain.tar").read_bytes()))
    names = [
        f"{source}:one",
        saved,
        *(tmp_path / name for name in ("oci.tar", "zstd", "saved.tgz")),
    ]

    found = [(unpack(name) / "tag").read_text() for name in names]

    assert found == ["one", "two", "three", "four", "five"]
    assert unpack(f"docker-archive:{saved}:app:2") == unpack(saved)
    saved.write_bytes(saved.read_bytes()[:1000])
    with pytest.raises(AgentError, match="The archive is damaged"):
        unpack(f"docker-archive:{saved}")
    with pytest.raises(AgentError, match=r"several images\. Its tags: five, four, one"):
        unpack(layout.folder)
    layout.tag(layout.manifest([layer(entry("tag", "rebuilt"))[:519]]), "one")  # With no padding.
    assert (unpack(f"{source}:one") / "tag").read_text() == "rebuilt"


def test_no_layer_reaches_outside_its_root(unpack, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").write_text("mine")
    before, climb, layout = tree(tmp_path / "outside"), "../" * 30, OciLayout(tmp_path / "layout")
    lower = layer(
        symlink("absolute", outside),
        symlink("relative", f"{climb}{outside}"),
        symlink("to-file", outside / "file"),
        symlink("to-folder", outside),
        entry("later/sub/"),
    )
    upper = layer(
        entry("absolute/.wh.file"),
        entry("relative/.wh..wh..opq"),
        *(entry(f"{at}/{n}") for n, at in enumerate(("absolute", "relative", outside))),
        entry(f"{climb}{outside}/3"),
        hard_link("linked", "to-file"),
        entry("to-file", "replaced"),
        entry("to-folder/", mode=0),
        entry("device", kind=tarfile.CHRTYPE, devmajor=1, devminor=3),
        entry("plain/", pax_headers={"SCHILY.xattr.user.overlay.opaque": "y"}),
    )

    root = unpack(layout.tag(layout.manifest([lower, upper])))

    assert sorted(os.listdir(f"{root}{outside}")) == ["0", "1", "2", "3"]
    assert (root / "linked").is_symlink() and not os.path.lexists(root / "device")
    assert os.listxattr(root / "plain") == []
    with pytest.raises(AgentError, match="No such file"):
        unpack(layout.tag(layout.manifest([lower, layer(hard_link("stolen", "absolute/file"))])))
    assert tree(outside) == before


def overwritten(layout, part, change):
    described = layout.manifest([layer(entry("file", "content"))])
    manifest = json.loads(layout.path(described["digest"]).read_bytes())
    chosen = {"manifest": described, "config": manifest["config"], "layer": manifest["layers"][0]}
    path = layout.path(chosen[part]["digest"])
    path.write_bytes(change(path.read_bytes()))
    return described


def with_layers(layout, *described):
    manifest = json.loads(layout.path(layout.manifest([layer()])["digest"]).read_bytes())
    return layout.blob(manifest | {"layers": described}, "manifest.v1+json")


def claiming(size, kind=tarfile.REGTYPE):
    return entry("big", kind=kind, size=size)[0].tobuf(tarfile.GNU_FORMAT)


BAD_IMAGES = {
    "manifest": (
        lambda at: overwritten(at, "manifest", bytes.swapcase),
        "does not match its digest",
    ),
    "config": (lambda at: overwritten(at, "config", bytes.swapcase), "does not match its digest"),
    "layer": (lambda at: overwritten(at, "layer", bytes.swapcase), "does not match its digest"),
    "longer": (lambda at: overwritten(at, "layer", lambda d: d * 2), "does not match its digest"),
    "diff id": (lambda at: at.manifest([layer()], diff_ids=[digest(b"")]), "image's configuration"),
    "platform": (
        lambda at: at.index(at.manifest([layer()], "mips64le")),
        "built for linux/mips64le",
    ),
    "path": (lambda at: with_layers(at, {"digest": "sha256:../x", "size": 1}), "is not a digest"),
    "missing": (lambda at: with_layers(at, {"digest": digest(b""), "size": 0}), "lacks the file"),
    "download": (lambda at: with_layers(at, {"digest": digest(b""), "size": 1 << 40}), "64 GiB"),
    "layers": (lambda at: at.manifest([b""] * 257), "limit of 256 layers"),
    "document": (lambda at: at.blob(bytes(5 << 20), "manifest.v1+json"), "limit of 4 MiB"),
    "shape": (lambda at: at.blob([], "manifest.v1+json"), "not a valid container image"),
    "file": (lambda at: at.manifest([claiming(1 << 40)]), "Unpacked, it is past the limit"),
    "header": (lambda at: at.manifest([claiming(1 << 32, b"x") + bytes(2 << 20)]), "too large"),
    "not tar": (lambda at: at.manifest([b"text" * 999]), "Layer 1 is damaged"),
    "whiteout": (lambda at: at.manifest([layer(entry(".wh..."))]), "not a valid whiteout"),
    "root": (lambda at: at.manifest([layer(symlink(".", "x"))]), "root is not a folder"),
    "loop": (lambda at: at.manifest([layer(symlink("a", "a"), entry("a/b"))]), "symbolic links"),
}


@pytest.mark.parametrize("kind", BAD_IMAGES)
def test_a_bad_image_is_refused_and_leaves_no_tree(unpack, tmp_path, kind):
    (make, said), layout = BAD_IMAGES[kind], OciLayout(tmp_path / "layout")

    with pytest.raises(AgentError, match=f"Could not pull .*{said}"):
        unpack(layout.tag(make(layout)))

    cache = tmp_path / ".amplifier-agent/state/images"
    assert [*cache.glob("trees/*"), *cache.glob("names/*"), *cache.glob("layers/*.part")] == []


def test_the_number_of_files_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(layers, "MAX_IMAGE_FILES", 2)
    (tmp_path / "layer").write_bytes(data := layer(entry("a"), entry("b"), entry("c")))

    with (
        open(tmp_path / "layer", "rb") as file,
        pytest.raises(AgentError, match="limit of 2 files"),
    ):
        layers.Unpacker(str(tmp_path / "root")).apply(file, digest(data), lambda: None)
