//! Retries of operations that can fail transiently.

use std::time::Duration;

/// Runs `operation` until it succeeds. After each error, `get_delay` returns the delay before the next attempt, or
/// `None` to return that error.
pub async fn retry<T, E, F: Future<Output = Result<T, E>>>(
    mut operation: impl FnMut() -> F,
    mut get_delay: impl FnMut(&E) -> Option<Duration>,
) -> Result<T, E> {
    loop {
        let delay = match operation().await {
            Ok(value) => return Ok(value),
            Err(error) => get_delay(&error).ok_or(error)?,
        };
        tokio::time::sleep(delay).await;
    }
}

/// Runs `operation` until it succeeds, with `delay` between attempts.
pub async fn retry_forever<T, E, F: Future<Output = Result<T, E>>>(delay: Duration, operation: impl FnMut() -> F) -> T {
    let Ok(value) = retry(operation, |_| Some(delay)).await else { unreachable!("every error is retried") };
    value
}
