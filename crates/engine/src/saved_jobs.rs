//! Looks at saved jobs, and enables, disables and deletes them.

use sqlfleet_core::definitions::{JobStep, StoredScript};
use sqlfleet_store::StoreError;
pub use sqlfleet_store::{JobRecord, JobVersion};

use crate::Service;

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error("no job is named {0:?}; `sqlfleet job list` shows them")]
    NoSuchJob(String),
    #[error("that job's versions are 1 to {0}")]
    NoSuchVersion(u32),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct JobDetails {
    pub record: JobRecord,
    pub versions: Vec<JobVersion>,
    /// The version that `steps` are of.
    pub version: u32,
    pub steps: Vec<(JobStep, StoredScript)>,
}

impl Service {
    /// By name.
    pub fn jobs(&self) -> Result<Vec<JobRecord>, StoreError> {
        self.store.job_records()
    }

    /// With the steps of `version`, or else the current ones.
    pub fn job_details(&self, name: &str, version: Option<u32>) -> Result<JobDetails, JobError> {
        let record = found(self.store.job_record(name)?, name)?;
        let version = version.unwrap_or(record.version);
        let steps = self.store.steps_of_version(record.key, version)?;
        if steps.is_empty() {
            return Err(JobError::NoSuchVersion(record.version));
        }
        Ok(JobDetails { versions: self.store.job_versions(record.key)?, record, version, steps })
    }

    /// Returns the job as it was.
    pub fn set_job_enabled(&self, name: &str, enabled: bool) -> Result<JobRecord, JobError> {
        found(self.store.set_job_enabled(name, enabled)?, name)
    }

    /// With its versions and its history. Returns the job as it was.
    pub fn delete_job(&self, name: &str) -> Result<JobRecord, JobError> {
        found(self.store.delete_job(name)?, name)
    }
}

fn found(record: Option<JobRecord>, name: &str) -> Result<JobRecord, JobError> {
    record.ok_or_else(|| JobError::NoSuchJob(name.to_owned()))
}
