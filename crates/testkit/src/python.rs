//! The Python that has the packages of `tests/requirements.txt`.

use std::path::{Path, PathBuf};

pub fn python() -> PathBuf {
    let python = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/venv/bin/python");
    assert!(python.exists(), "{} is missing; scripts/venv makes it", python.display());
    python
}
