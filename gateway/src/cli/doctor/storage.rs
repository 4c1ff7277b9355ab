//! Tests each type of object store request that a gateway sends, using a temporary object.

use cubegate_engine::storage::{ObjectStore, ObjectStoreError};

use super::DoctorReport;
use crate::config::args::StorageArgs;
use crate::object_store::S3Store;

const SUBJECT: &str = "object storage";
const PROBE_OBJECT_NAME: &str = "probe";
const FIX_HINT: &str = "Check AWS_ENDPOINT_URL, AWS_REGION and the keys. The bucket must exist, and allow s3:ListBucket, \
                   s3:GetObject, s3:PutObject and s3:DeleteObject under the prefix.";

pub fn check_object_store(report: &mut DoctorReport, args: &StorageArgs) {
    match S3Store::new(args) {
        Ok(None) => {}
        Ok(Some(store)) => {
            match probe_object_store(&store.with_subdirectory(&format!("doctor-{:016x}", fastrand::u64(..)))) {
                Ok(true) => report.ok(SUBJECT, "objects can be written, read, listed and deleted"),
                Ok(false) => report.fail(
                    SUBJECT,
                    "the store does not return or list what was first written",
                    "Use one that is strongly consistent and honours If-None-Match.",
                ),
                Err(failure) => report.fail(SUBJECT, failure, FIX_HINT),
            }
        }
        Err(error) => report.fail(SUBJECT, format!("{error:#}"), "Correct the flag or the variable."),
    }
}

/// Returns whether the store behaves as S3 does.
fn probe_object_store(store: &S3Store) -> Result<bool, String> {
    let failed = |action: &'static str| move |error: ObjectStoreError| format!("could not {action}: {error}");
    store.put_if_absent(PROBE_OBJECT_NAME, b"first").map_err(failed("write an object"))?;
    let inspect = || -> Result<bool, String> {
        store.put_if_absent(PROBE_OBJECT_NAME, b"second").map_err(failed("write an object"))?;
        let (_, contents) = store.get_tail(PROBE_OBJECT_NAME, 100).map_err(failed("read an object"))?;
        Ok(store.list().map_err(failed("list objects"))?.contains_key(PROBE_OBJECT_NAME) && contents == b"first")
    };
    let is_consistent = inspect();
    store.delete(&[PROBE_OBJECT_NAME.to_owned()]).map_err(failed("delete an object"))?;
    is_consistent
}
