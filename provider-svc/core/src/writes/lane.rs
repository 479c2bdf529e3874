//! The bounded queue in which writes of one kind gather while a round is under way.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bulkhead_proto::{status_with_retry, v1::WriteResult};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tonic::{Code, Status};

use super::round::{self, Call, Entry};
use crate::Provider;

const MAX_WAITING: usize = 10_000;

/// A round is small, so that the read that cleared an instance is still fresh when it is sent.
/// This is its size where a cloud takes fewer instances than this in a request.
const MIN_ROUND: usize = 8;

pub(super) struct Lane {
    provider: Provider,
    waiting: Mutex<VecDeque<Entry>>,
    joined: Notify,
}

impl Lane {
    pub fn new(provider: Provider) -> Arc<Self> {
        let lane = Arc::new(Self {
            provider,
            waiting: Mutex::default(),
            joined: Notify::new(),
        });
        tokio::spawn(lane.clone().run_rounds());
        lane
    }

    /// One reply for each provider ID.
    pub fn join(
        &self,
        call: Call,
        provider_ids: Vec<String>,
    ) -> Result<Vec<oneshot::Receiver<WriteResult>>, Status> {
        let mut waiting = self.waiting.lock();
        waiting.retain(Entry::is_wanted);
        if waiting.len() + provider_ids.len() > MAX_WAITING {
            let message =
                format!("too many instances wait for a write; the limit is {MAX_WAITING}");
            return Err(status_with_retry(
                Code::ResourceExhausted,
                message,
                Duration::from_secs(1),
            ));
        }
        let call = Arc::new(call);
        let enqueue = |provider_id| {
            let (reply, result) = oneshot::channel();
            waiting.push_back(Entry {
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

    async fn run_rounds(self: Arc<Self>) {
        loop {
            match self.next_round() {
                // In a task of its own, so that a panic costs one round and not the lane.
                Some(entries) => {
                    drop(tokio::spawn(round::run(self.provider.clone(), entries)).await)
                }
                None => self.joined.notified().await,
            }
        }
    }

    /// The longest waiter, and those that ask for the same.
    fn next_round(&self) -> Option<Vec<Entry>> {
        let cloud = self.provider.cloud.instance_writes()?;
        let mut waiting = self.waiting.lock();
        waiting.retain(Entry::is_wanted);
        let first = waiting.front()?.call.clone();
        let limits = first
            .order
            .changes
            .iter()
            .map(|change| cloud.batch_limit(change));
        let size = limits.min()?.max(MIN_ROUND);
        let mut round = Vec::new();
        for entry in std::mem::take(&mut *waiting) {
            if round.len() < size && entry.call.order == first.order {
                round.push(entry);
            } else {
                waiting.push_back(entry);
            }
        }
        Some(round)
    }
}
