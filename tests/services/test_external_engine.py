"""A crate outside the workspace depends on `lake-engine` by git URL, implements its traits and passes the suite."""

import os
import shutil
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
ENGINE = REPOSITORY / "crates/lake-engine/tests/conformance/minimal_engine.rs"

MANIFEST = """
[package]
name = "external-engine"
version = "0.0.0"
edition = "2024"

[workspace]

[dependencies]
lake-engine = {{ git = "{url}", rev = "{commit}", features = ["testing"] }}
tokio = {{ version = "1", features = ["rt"] }}

[profile.dev]
debug = 0
"""

MAIN = """
mod engine;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (engine, root) = (engine::MinimalEngine::default(), lake_engine::Location::new("tables"));
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    runtime.block_on(lake_engine::testing::conformance::run(&engine, &engine, &root))?;
    println!("conforms");
    Ok(())
}
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def test_an_engine_in_another_crate_passes_the_suite(tmp_path):
    commit = run("git", "rev-parse", "HEAD", cwd=REPOSITORY)
    (tmp_path / "Cargo.toml").write_text(MANIFEST.format(url=REPOSITORY.as_uri(), commit=commit))
    (tmp_path / "src").mkdir()
    (tmp_path / "src/main.rs").write_text(MAIN)
    shutil.copyfile(ENGINE, tmp_path / "src/engine.rs")
    # With the workspace's versions, a new release of a dependency cannot break this test.
    shutil.copyfile(REPOSITORY / "Cargo.lock", tmp_path / "Cargo.lock")

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    env = os.environ | {"CARGO_TARGET_DIR": str(cache / "lake-build/external-engine"), "CARGO_INCREMENTAL": "0"}
    assert run("cargo", "run", "--quiet", cwd=tmp_path, env=env) == "conforms"
    assert f"#{commit}" in (tmp_path / "Cargo.lock").read_text(), "lake-engine came from git, at that commit"
