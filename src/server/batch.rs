//! Whatever queues while one request is in flight, or in the rest after it, goes into the next.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use crate::leader::Denied;

const QUEUE: usize = 4096;

type Answer = Result<u64, Denied>;

pub struct Batcher<T>(mpsc::Sender<(T, usize, oneshot::Sender<Answer>)>);

impl<T: Send + 'static> Batcher<T> {
    /// The future sends the batches. It closes one once the items' weights reach `max_weight`.
    pub fn new<F>(max_weight: usize, rest: Duration, send: impl Fn(Vec<T>) -> F) -> (Self, impl Future<Output = ()>)
    where
        F: Future<Output = Answer>,
    {
        let (sender, mut queue) = mpsc::channel::<(T, usize, oneshot::Sender<Answer>)>(QUEUE);
        let run = async move {
            while let Some((item, mut weight, caller)) = queue.recv().await {
                let (mut items, mut callers) = (vec![item], vec![caller]);
                while weight < max_weight
                    && let Ok((item, more, caller)) = queue.try_recv()
                {
                    weight += more;
                    items.push(item);
                    callers.push(caller);
                }
                let answer = send(items).await;
                callers.into_iter().for_each(|caller| _ = caller.send(answer.clone()));
                if !rest.is_zero() {
                    tokio::time::sleep(rest).await;
                }
            }
        };
        (Self(sender), run)
    }

    /// The index of the item's batch, or the batch's error.
    pub async fn submit(&self, item: T, weight: usize) -> Answer {
        let (caller, answer) = oneshot::channel();
        _ = self.0.send((item, weight, caller)).await;
        answer.await.unwrap_or_else(|_| Err(Denied::unavailable("the server is stopping")))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;

    use super::*;

    #[tokio::test]
    async fn callers_share_writes_and_each_gets_its_batchs_index_or_error() {
        let batches = Arc::new(Mutex::new(Vec::new()));
        let (batcher, run) = Batcher::new(3, Duration::ZERO, |items: Vec<u32>| {
            let mut batches = batches.lock();
            batches.push(items);
            std::future::ready(if batches.len() == 2 {
                Err(Denied::unavailable("no quorum"))
            } else {
                Ok(batches.len() as u64)
            })
        });
        let answers = tokio::select! {
            biased;
            answers = futures::future::join_all((0..7).map(|item| batcher.submit(item, 1))) => answers,
            () = run => unreachable!("the batcher is alive"),
        };
        assert_eq!(*batches.lock(), [vec![0, 1, 2], vec![3, 4, 5], vec![6]]);
        let indexes: Vec<_> = answers.into_iter().map(Result::ok).collect();
        assert_eq!(indexes, [Some(1), Some(1), Some(1), None, None, None, Some(3)]);
    }
}
