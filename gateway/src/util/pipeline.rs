//! Joins futures that each send one request on the same connection.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use futures_util::future::maybe_done;

/// The outputs of `futures`. Every poll reaches all of them in order, so the first one sends all requests in order, and
/// none of them needs a waker. `join_all` polls only those that were woken once there are more than 30.
pub async fn join_in_order<F: Future>(futures: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    let mut futures: Vec<_> = futures.into_iter().map(|future| Box::pin(maybe_done(future))).collect();
    poll_fn(|context| {
        let pending_count =
            futures.iter_mut().filter_map(|future| future.as_mut().poll(context).is_pending().then_some(())).count();
        if pending_count == 0 { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    futures.iter_mut().filter_map(|future| Pin::as_mut(future).take_output()).collect()
}
