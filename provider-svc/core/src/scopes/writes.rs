//! Writes to instances: each goes to its own scope, and the scopes write side by side.

use std::collections::BTreeMap;

use bulkhead_proto::v1::WriteResult;
use futures::future::join_all;

use super::Scopes;
use crate::{
    caller::Caller,
    error::{Code, Error},
    inventory::{Answer, Query, ReadOptions},
    limits::check_batch,
};

/// By place in the request. An `Err` is the failure of a scope's whole call.
type Outcomes = BTreeMap<usize, Result<WriteResult, Error>>;

impl Scopes {
    /// Calls `write` with a scope and provider IDs of its own, and gives the results in order.
    pub(crate) async fn write_each<F>(
        &self,
        ids: Vec<String>,
        caller: &Caller,
        write: impl Fn(usize, Vec<String>) -> F,
    ) -> Result<Vec<WriteResult>, Error>
    where
        F: Future<Output = Result<Vec<WriteResult>, Error>>,
    {
        if !self.are_several() || ids.is_empty() {
            return write(0, ids).await;
        }
        check_batch(ids.len())?;
        let (mut homes, mut unplaced) = (Vec::new(), Vec::new());
        for (place, id) in ids.iter().enumerate() {
            match self.likely_hold(&Query::ProviderId(id.clone()))[..] {
                [home] => homes.push((home, place)),
                _ => unplaced.push(place),
            }
        }
        let find_first = async {
            let (mut homes, mut outcomes) = (Vec::new(), Outcomes::new());
            for (place, reply) in self.read_places(&ids, unplaced, caller).await {
                match reply.and_then(|it| self.named(std::slice::from_ref(&it.instance.scope))) {
                    Ok(home) => homes.push((home[0], place)),
                    Err(error) => drop(outcomes.insert(place, Ok(failed(&ids[place], error)))),
                }
            }
            (self.send(&ids, homes, &write).await, outcomes)
        };
        let (mut outcomes, (mut found, mut unfound)) =
            tokio::join!(self.send(&ids, homes, &write), find_first);
        outcomes.append(&mut found);

        // One scope's word is not enough for an absence.
        let absent = outcomes.iter().filter(|(_, outcome)| is_absent(outcome));
        let absent = Vec::from_iter(absent.map(|(place, _)| *place));
        for (place, reply) in self.read_places(&ids, absent, caller).await {
            let shown = Error::unavailable("the cloud has only just shown the instance");
            let error = reply.err().unwrap_or(shown);
            outcomes.insert(place, Ok(failed(&ids[place], error)));
        }
        outcomes.append(&mut unfound);

        if outcomes.values().all(Result::is_err) {
            return outcomes.into_values().collect();
        }
        let results = outcomes.into_values().zip(&ids);
        Ok(Vec::from_iter(results.map(|(outcome, id)| {
            outcome.unwrap_or_else(|error| failed(id, error))
        })))
    }

    async fn read_places(
        &self,
        ids: &[String],
        places: Vec<usize>,
        caller: &Caller,
    ) -> Vec<(usize, Result<Answer, Error>)> {
        let queries = Vec::from_iter(places.iter().map(|at| Query::ProviderId(ids[*at].clone())));
        let replies = self.get_many(queries, ReadOptions::default(), caller).await;
        places.into_iter().zip(replies).collect()
    }

    /// Each of `homes` is a scope and a place in `ids`.
    async fn send<F>(
        &self,
        ids: &[String],
        homes: Vec<(usize, usize)>,
        write: &impl Fn(usize, Vec<String>) -> F,
    ) -> Outcomes
    where
        F: Future<Output = Result<Vec<WriteResult>, Error>>,
    {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (home, place) in homes {
            groups.entry(home).or_default().push(place);
        }
        let calls = groups.into_iter().map(|(home, places)| async move {
            let own = Vec::from_iter(places.iter().map(|place| ids[*place].clone()));
            let outcomes = match write(home, own).await {
                Ok(results) => results.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(self.all[home].blame(error)); places.len()],
            };
            Vec::from_iter(places.into_iter().zip(outcomes))
        });
        join_all(calls).await.into_iter().flatten().collect()
    }
}

fn failed(provider_id: &str, error: Error) -> WriteResult {
    WriteResult {
        provider_id: provider_id.to_owned(),
        changed: false,
        error: Some(error.into()),
    }
}

fn is_absent(outcome: &Result<WriteResult, Error>) -> bool {
    let error = outcome.as_ref().ok().and_then(|it| it.error.as_ref());
    error.is_some_and(|error| error.code == Code::NotFound as i32)
}
