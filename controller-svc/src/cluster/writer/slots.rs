//! Shares the writes in flight, so that objects whose writes hang hold up no others. Those that
//! hang also hold seats in the API server, so their number must stay small.
//!
//! A write starts in a quick slot. If it takes long, it moves to a slow slot and has the server's
//! whole time. If none is free, and the quick slots are all stuck although the server is prompt,
//! it is given up. Until a write to that object succeeds, it gets only a slow slot or a quick one
//! that can be spared, and never waits.

use std::{collections::HashMap, pin::pin, time::Duration};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use super::WriteError;

/// Each costs a connection, and more than this only wait inside the API server.
const QUICK: usize = 64;
const SLOW: usize = 32;
const PATIENCE: Duration = Duration::from_millis(400);
/// A server that answers a probe within this is not what holds the writes up.
const PROMPT: Duration = Duration::from_millis(100);
const REMEMBERED: Duration = Duration::from_secs(5 * 60);

pub(super) struct Slots {
    quick: Semaphore,
    slow: Semaphore,
    state: Mutex<State>,
    probe: Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>,
    /// When the last probe ended, and whether it was prompt.
    last_probe: tokio::sync::Mutex<Option<(Instant, bool)>>,
}

struct State {
    answered_at: Instant,
    /// When each object's write last hung, by UID.
    hanging: HashMap<String, Instant>,
    /// What the server said of the last write that hung, which names the webhook.
    last_refusal: Option<(String, Instant)>,
}

impl Slots {
    /// `probe` makes a request that no webhook sees.
    pub fn new(probe: impl Fn() -> BoxFuture<'static, ()> + Send + Sync + 'static) -> Self {
        Self {
            probe: Box::new(probe),
            last_probe: Default::default(),
            quick: Semaphore::new(QUICK),
            slow: Semaphore::new(SLOW),
            state: Mutex::new(State {
                answered_at: Instant::now(),
                hanging: HashMap::new(),
                last_refusal: None,
            }),
        }
    }

    pub async fn run<T>(
        &self,
        uid: &str,
        write: impl Future<Output = Result<T, WriteError>>,
    ) -> Result<T, WriteError> {
        let has_hung = self.state.lock().hanging.contains_key(uid);
        let (mut slot, mut is_slow) = match has_hung {
            false => (self.quick.acquire().await.ok(), false),
            true => match self.slow.try_acquire() {
                Ok(slot) => (Some(slot), true),
                Err(_) if self.quick.available_permits() > QUICK / 2 => {
                    (self.quick.try_acquire().ok(), false)
                }
                Err(_) => return Err(self.give_up(uid)),
            },
        };
        let (began, mut write) = (Instant::now(), pin!(write));
        let result = loop {
            match timeout(PATIENCE, &mut write).await {
                Ok(result) => break result,
                Err(_) if is_slow => {}
                Err(_) => match self.slow.try_acquire() {
                    Ok(slow) => (slot, is_slow) = (Some(slow), true),
                    Err(_) => tokio::select! {
                        biased;
                        result = &mut write => break result,
                        stuck = self.is_stuck() => if stuck {
                            return Err(self.give_up(uid));
                        },
                    },
                },
            }
        };
        drop(slot);
        self.state.lock().ended(uid, began, result.as_ref().err());
        result
    }

    /// If the server or this process is merely busy, giving up would only add to the work.
    async fn is_stuck(&self) -> bool {
        let none_moves = || {
            self.quick.available_permits() == 0
                && self.state.lock().answered_at.elapsed() >= PATIENCE
        };
        let mut last = self.last_probe.lock().await;
        if none_moves() && last.is_none_or(|(at, _)| at.elapsed() >= PROMPT) {
            let began = Instant::now();
            (self.probe)().await;
            *last = Some((Instant::now(), began.elapsed() < PROMPT));
        }
        none_moves() && last.is_some_and(|(_, was_prompt)| was_prompt)
    }

    fn give_up(&self, uid: &str) -> WriteError {
        let mut state = self.state.lock();
        state.hanging.insert(uid.to_owned(), Instant::now());
        let lately = state
            .last_refusal
            .as_ref()
            .filter(|(_, at)| at.elapsed() < REMEMBERED);
        WriteError::Hanging {
            cause: lately.map(|(cause, _)| cause.clone()),
        }
    }
}

impl State {
    fn ended(&mut self, uid: &str, began: Instant, error: Option<&WriteError>) {
        self.answered_at = Instant::now();
        match error {
            Some(refusal @ WriteError::Refused { code, .. })
                if *code != 429 && began.elapsed() >= PATIENCE =>
            {
                self.hanging.retain(|_, at| at.elapsed() < REMEMBERED);
                self.hanging.insert(uid.to_owned(), Instant::now());
                self.last_refusal = Some((refusal.to_string(), Instant::now()));
            }
            _ => drop(self.hanging.remove(uid)),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::join_all};
    use tokio::time::sleep;

    use super::*;

    fn slots(probe_millis: u64) -> Slots {
        Slots::new(move || sleep(Duration::from_millis(probe_millis)).boxed())
    }

    async fn write(
        slots: &Slots,
        uid: usize,
        seconds: f64,
        refused: bool,
    ) -> Result<(), WriteError> {
        let answer = async {
            sleep(Duration::from_secs_f64(seconds)).await;
            let message = "webhook \"slow\" failed".into();
            refused
                .then_some(WriteError::Refused {
                    code: 500,
                    message,
                    retry_after: None,
                })
                .map_or(Ok(()), Err)
        };
        slots.run(&uid.to_string(), answer).await
    }

    #[tokio::test(start_paused = true)]
    async fn two_hundred_hanging_writes_delay_another_once_and_briefly_and_all_learn_the_cause() {
        let slots = slots(2);
        for (longest_wait, told) in [(1.3, QUICK.min(200 % QUICK) + SLOW), (0.01, 200)] {
            let hanging = join_all((0..200).map(|uid| write(&slots, uid, 10.0, true)));
            let other = async {
                let began = Instant::now();
                write(&slots, 1000, 0.002, false).await.unwrap();
                began.elapsed().as_secs_f64()
            };
            let (failures, waited) = futures::join!(hanging, other);
            assert!(waited <= longest_wait, "{waited}");
            let names_it = |result: &&Result<(), WriteError>| {
                result.as_ref().unwrap_err().to_string().contains("webhook")
            };
            assert!(failures.iter().filter(names_it).count() >= told);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_is_slow_but_keeps_answering_has_no_write_given_up() {
        let slots = slots(2);
        let writes = (0..500).map(|uid| write(&slots, uid, 0.3 + (uid % 20) as f64 / 10.0, false));
        assert!(join_all(writes).await.iter().all(Result::is_ok));
    }

    #[tokio::test(start_paused = true)]
    async fn nor_does_one_that_stalls_as_a_whole() {
        let slots = slots(3000);
        let writes = (0..200).map(|uid| write(&slots, uid, 3.0, false));
        assert!(join_all(writes).await.iter().all(Result::is_ok));
    }
}
