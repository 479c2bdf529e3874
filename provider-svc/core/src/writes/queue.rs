//! The bounded queue in which writes of one kind gather while a batch is under way.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use crate::error::{Code, Error};
use bulkhead_proto::v1::WriteResult;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    task::JoinSet,
};

use super::batch::{self, QueuedWrite, WriteCall};
use crate::Provider;

const MAX_WAITING: usize = 10_000;

/// The size of a batch where a cloud takes fewer instances than this in a request.
const MIN_BATCH: usize = 8;

pub(super) struct WriteQueue {
    provider: Provider,
    waiting: Mutex<VecDeque<QueuedWrite>>,
    joined: Notify,
}

impl WriteQueue {
    pub fn new(provider: Provider, tasks: &mut JoinSet<()>) -> Arc<Self> {
        let queue = Arc::new(Self {
            provider,
            waiting: Mutex::default(),
            joined: Notify::new(),
        });
        tasks.spawn(queue.clone().run_batches());
        queue
    }

    /// One reply for each provider ID.
    pub fn join(
        &self,
        call: WriteCall,
        provider_ids: Vec<String>,
    ) -> Result<Vec<oneshot::Receiver<WriteResult>>, Error> {
        self.answer_lapsed();
        let mut waiting = self.waiting.lock();
        if waiting.len() + provider_ids.len() > MAX_WAITING {
            let message =
                format!("too many instances wait for a write; the limit is {MAX_WAITING}");
            return Err(Error::with_retry(
                Code::ResourceExhausted,
                message,
                Duration::from_secs(1),
            ));
        }
        let call = Arc::new(call);
        let enqueue = |provider_id| {
            let (reply, result) = oneshot::channel();
            waiting.push_back(QueuedWrite {
                call: call.clone(),
                provider_id,
                reply,
            });
            result
        };
        let replies = provider_ids.into_iter().map(enqueue).collect();
        self.joined.notify_one();
        Ok(replies)
    }

    /// Takes out the entries whose permit no longer holds.
    pub fn answer_lapsed(&self) {
        let mut waiting = self.waiting.lock();
        for entry in std::mem::take(&mut *waiting) {
            match entry.call.permit.check() {
                Ok(()) => waiting.push_back(entry),
                Err(why) => entry.answer_unsent(Some(why.into())),
            }
        }
    }

    async fn run_batches(self: Arc<Self>) {
        loop {
            match self.next_batch() {
                // In a task of its own, so that a panic costs one batch and not the queue.
                Some(entries) => {
                    drop(tokio::spawn(batch::run(self.provider.clone(), entries)).await)
                }
                None => self.joined.notified().await,
            }
        }
    }

    /// The longest waiter, and those that ask for the same.
    fn next_batch(&self) -> Option<Vec<QueuedWrite>> {
        let cloud = self.provider.cloud.instance_writes()?;
        self.answer_lapsed();
        let mut waiting = self.waiting.lock();
        let first = waiting.front()?.call.clone();
        let limits = first
            .operation
            .changes
            .iter()
            .map(|change| cloud.batch_limit(change));
        let size = limits.min()?.max(MIN_BATCH);
        let mut batch = Vec::new();
        for entry in std::mem::take(&mut *waiting) {
            if batch.len() < size && entry.call.operation == first.operation {
                batch.push(entry);
            } else {
                waiting.push_back(entry);
            }
        }
        Some(batch)
    }
}
