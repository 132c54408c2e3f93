//! The external manifest records in DynamoDB through which `s3+ddb://` tables commit.
//!
//! A writer stages its manifest, reserves the version with a record of the staged path, copies the manifest into place,
//! and then points the record at it. Readers open the manifest that the latest record names. lake finds versions by
//! listing the bucket instead, so it also sees the commits of plain `s3://` writers, which leave no record.

mod catch_up;
mod commit;
mod connect;
mod faults;
mod prune;
mod records;

pub(crate) use connect::connect;
pub(crate) use records::CommitRecords;
