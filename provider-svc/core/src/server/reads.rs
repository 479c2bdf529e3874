//! Answers queries for single instances: by ID or name as reads, and by address from the listing.

use std::net::IpAddr;

use bulkhead_proto::v1::InstanceQuery;

use crate::{
    Scopes,
    caller::Caller,
    error::Error,
    inventory::{Answer, Query, ReadOptions, choose_holder, parse_address},
};

enum Question {
    Read(Query),
    Address(IpAddr),
}

pub(super) async fn answer_one(
    scopes: &Scopes,
    query: InstanceQuery,
    options: ReadOptions,
    caller: &Caller,
) -> Result<Answer, Error> {
    match question(query)? {
        Question::Read(query) => scopes.get(query, options, caller).await,
        Question::Address(address) => {
            let holders = scopes.holders(&[address], options).await?;
            choose_holder(address, &holders.concat())
        }
    }
}

/// One reply for each query, in order.
pub(super) async fn answer_each(
    scopes: &Scopes,
    queries: Vec<InstanceQuery>,
    options: ReadOptions,
    caller: &Caller,
) -> Vec<Result<Answer, Error>> {
    let questions: Vec<_> = queries.into_iter().map(question).collect();
    let (mut reads, mut addresses) = (Vec::new(), Vec::new());
    for question in questions.iter().flatten() {
        match question {
            Question::Read(query) => reads.push(query.clone()),
            Question::Address(address) => addresses.push(*address),
        }
    }
    let (replies, holders) = tokio::join!(
        scopes.get_many(reads, options, caller),
        scopes.holders(&addresses, options)
    );
    let (mut replies, mut holders) = (replies.into_iter(), holders.map(Vec::into_iter));
    let reply = |question: Result<Question, Error>| match question? {
        Question::Read(_) => replies.next().unwrap_or_else(unanswered),
        Question::Address(address) => match &mut holders {
            Ok(holders) => choose_holder(address, &holders.next().unwrap_or_default()),
            Err(error) => Err(error.clone()),
        },
    };
    questions.into_iter().map(reply).collect()
}

/// How many reads the queries take beyond one each, since several scopes may have to be asked.
pub(super) fn count_further(scopes: &Scopes, queries: &[InstanceQuery]) -> usize {
    let further = |query: &InstanceQuery| match question(query.clone()) {
        Ok(Question::Read(query)) => scopes.likely_hold(&query).len() - 1,
        _ => 0,
    };
    match scopes.are_several() {
        true => queries.iter().map(further).sum(),
        false => 0,
    }
}

fn unanswered() -> Result<Answer, Error> {
    Err(Error::internal("a read got no answer"))
}

fn question(query: InstanceQuery) -> Result<Question, Error> {
    let given = |text: String| Some(text).filter(|text| !text.is_empty());
    match [query.provider_id, query.node_name, query.ip_address].map(given) {
        [Some(id), None, None] => Ok(Question::Read(Query::ProviderId(id))),
        [None, Some(name), None] => Ok(Question::Read(Query::NodeName(name))),
        [None, None, Some(text)] => parse_address("ip_address", &text).map(Question::Address),
        _ => Err(Error::invalid_argument(
            "set exactly one of provider_id, node_name and ip_address",
        )),
    }
}
