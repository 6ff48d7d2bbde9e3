"""Osier as a new user gets it: built from a Git URL or unpacked from an archive, with no source left in reach.

Both come from one release build. `cargo install` checks out a commit of the working tree and compiles it, and
`scripts/release` then runs in that same checkout, where it finds everything compiled. Dependencies are optimised as in
any release, and stay in the target folder. Osier's own crates are compiled afresh each time, and so without optimising.
"""

import json
import os
import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest
from programs import ROOT, WORK, run

REPOSITORY = WORK / "osier-under-test.git"
BUILD = {"CARGO_TARGET_DIR": WORK / "target", "OSIER_INSPECTOR": "required"}
CRATES = [tomllib.loads(manifest.read_text())["package"]["name"] for manifest in ROOT.glob("host/*/Cargo.toml")]
UNOPTIMISED = [f"--config=profile.release.package.{crate}.opt-level=0" for crate in CRATES]


@dataclass
class Built:
    prefixes: dict[str, Path]
    archive: Path
    library_user: Path


def commit_working_tree():
    shutil.rmtree(REPOSITORY, ignore_errors=True)
    git = ["git", "--git-dir", REPOSITORY, "--work-tree", ROOT, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    run("git", "init", "--quiet", "--bare", REPOSITORY)
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--quiet", "--no-verify", "--no-gpg-sign", "--message=The working tree", cwd=ROOT)


def forget_earlier_builds():
    """Cargo takes the files of its Git checkouts never to change, and would reuse what another commit left."""
    for profile in ("release", "dev"):
        run("cargo", "clean", "--quiet", "--workspace", "--profile", profile, cwd=ROOT, env=BUILD)


def install_from_git(prefix):
    """Returns the checkout that cargo built in."""
    arguments = ["--git", REPOSITORY.as_uri(), "osier-cli", "--locked", "--root", prefix, "--message-format=json"]
    messages = map(json.loads, run("cargo", "install", *arguments, *UNOPTIMISED, env=BUILD).splitlines())
    return next(Path(it["manifest_path"]).parents[2] for it in messages if it.get("executable"))


def build_library_user():
    """A crate of its own, so it gets only the features that `osier` itself asks for. Unoptimised, to be quick."""
    crate = WORK / "library-user"
    shutil.copytree(Path(__file__).parent / "library", crate, dirs_exist_ok=True)
    (crate / "Cargo.toml").write_text((crate / "Cargo.toml.in").read_text().replace("{url}", REPOSITORY.as_uri()))
    # Keeps the versions of its dependencies to those that are tested.
    shutil.copy(ROOT / "Cargo.lock", crate)
    run("cargo", "build", cwd=crate, env=BUILD)
    return WORK / "target/debug/library-user"


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    prefixes = {way: tmp_path_factory.mktemp(way) for way in ("git", "archive")}
    commit_working_tree()
    forget_earlier_builds()
    checkout = install_from_git(prefixes["git"])
    archive = Path(run(checkout / "scripts/release", *UNOPTIMISED, env=BUILD).strip())
    run("tar", "-xzf", archive, "--strip-components=1", "-C", prefixes["archive"])
    library_user = build_library_user()

    # Cargo keeps a clone beside its checkouts.
    for copy in (REPOSITORY, checkout.parent, checkout.parents[2] / "db" / checkout.parent.name):
        shutil.rmtree(copy)
    return Built(prefixes, archive, library_user)


@pytest.fixture(params=["git", "archive"])
def installed(request, built, tmp_path, monkeypatch):
    """Puts one install on the PATH, and starts in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(built.prefixes[request.param] / "bin"), prepend=os.pathsep)
    # Only installed binaries fill it, so all that it holds came out of one.
    monkeypatch.setenv("OSIER_CACHE_DIR", str(WORK / "cache"))
    monkeypatch.setenv("OSIER_API_KEY", "a key for the test")
