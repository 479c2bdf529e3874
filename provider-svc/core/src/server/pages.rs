//! Cuts the pages of `ListInstances`. A token is a place in the order of IDs, whatever the filter.

use bulkhead_proto::{MAX_BATCH, v1::Instance};
use tonic::Status;

use crate::{
    inventory::{Filter, MemberPage},
    limits::check_text,
};

const DEFAULT_PAGE: usize = 500;
/// Clients accept 4 MiB by default.
const MAX_PAGE_BYTES: usize = 3 << 20;
/// Decoding this many costs about what the largest page does, so a filter makes no call dearer.
const MAX_EXAMINED: usize = 2 * MAX_BATCH;
const PAGE_TOKEN_PREFIX: &str = "after:";

pub(super) fn size(asked: i32) -> Result<usize, Status> {
    match usize::try_from(asked) {
        Ok(0) => Ok(DEFAULT_PAGE),
        Ok(size) if size <= MAX_BATCH => Ok(size),
        _ => Err(Status::invalid_argument(format!(
            "page_size is {asked}; the limit is 0 to {MAX_BATCH}"
        ))),
    }
}

/// The ID that the page starts after.
pub(super) fn start(token: &str) -> Result<&str, Status> {
    check_text("page_token", token)?;
    (token
        .strip_prefix(PAGE_TOKEN_PREFIX)
        .or(token.is_empty().then_some("")))
    .ok_or_else(|| Status::invalid_argument("page_token is not one that ListInstances gave"))
}

/// How many members to cut a page of `size` from.
pub(super) fn reach(size: usize, filter: &Filter) -> usize {
    match filter.matches_everything() {
        true => size,
        false => MAX_EXAMINED,
    }
}

/// The page, and the token of the next.
pub(super) fn cut(members: &MemberPage, size: usize, filter: &Filter) -> (Vec<Instance>, String) {
    let (mut page, mut bytes, mut more) = (Vec::new(), 0, members.more);
    let mut last_examined = String::new();
    for packed in &members.instances {
        let instance = packed.unpack();
        if !filter.matches(&instance) {
            last_examined = instance.id;
            continue;
        }
        bytes += packed.len();
        if page.len() == size || (bytes > MAX_PAGE_BYTES && !page.is_empty()) {
            more = true;
            break;
        }
        last_examined.clone_from(&instance.id);
        page.push(instance);
    }
    let next = more.then(|| [PAGE_TOKEN_PREFIX, &last_examined].concat());
    (page, next.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use bulkhead_proto::v1::InstanceFilter;
    use tokio::time::Instant;

    use super::*;
    use crate::inventory::Packed;

    /// The IDs on each page, when the members for which `wanted` holds match.
    fn pages(
        count: usize,
        size: usize,
        padding: usize,
        wanted: impl Fn(usize) -> bool,
    ) -> Vec<Vec<usize>> {
        let member = |number: usize| Instance {
            id: format!("{number:06}"),
            zone: wanted(number).to_string(),
            image_id: "x".repeat(padding),
            ..Instance::default()
        };
        let members = Vec::from_iter((0..count).map(member));
        let filter = InstanceFilter {
            zones: vec!["true".into()],
            ..InstanceFilter::default()
        };
        let filter = Filter::new(Some(filter)).unwrap();
        let (mut pages, mut token) = (Vec::new(), String::new());
        loop {
            let after = start(&token).unwrap();
            let mut rest = members.iter().filter(|it| it.id.as_str() > after);
            let reached = MemberPage {
                instances: (rest.by_ref().take(reach(size, &filter)).map(Packed::of)).collect(),
                more: rest.next().is_some(),
                listed_at: Instant::now(),
                stale: false,
            };
            let (page, next) = cut(&reached, size, &filter);
            pages.push(page.iter().map(|it| it.id.parse().unwrap()).collect());
            if next.is_empty() {
                return pages;
            }
            assert!(next > token, "paging stands still at {token}");
            token = next;
        }
    }

    #[test]
    fn pages_hold_each_match_once_and_in_order() {
        for (count, size, every) in [
            (0, 1, 1),
            (9, 3, 1),
            (30, 1, 7),
            (4100, 1000, 3),
            (4100, 2, 1999),
        ] {
            let pages = pages(count, size, 0, |number| number % every == 0);
            assert!(pages.iter().all(|page| page.len() <= size));
            assert_eq!(pages.concat(), Vec::from_iter((0..count).step_by(every)));
        }
    }

    #[test]
    fn a_call_examines_a_bounded_number_and_the_next_goes_on_from_there() {
        let pages = pages(4001, 10, 0, |number| number == 4000);
        assert_eq!(pages, [vec![], vec![], vec![4000]]);
    }

    #[test]
    fn only_matches_count_towards_the_bytes_of_a_page() {
        let pages = pages(8, 10, 1 << 20, |number| number % 2 == 1);
        assert_eq!(pages, [[1, 3], [5, 7]]);
    }
}
