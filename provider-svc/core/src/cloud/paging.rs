//! Follows a cloud's page tokens. An SDK's paginator would pass the budget by, and EC2's ends
//! silently on a repeated token, which makes an unfinished answer look complete.

use std::collections::HashSet;

use super::CloudError;

const MAX_PAGES: usize = 1000;

/// The items of every page. `page` takes a token, and gives its items and the next token.
pub async fn all_pages<T, F>(page: impl Fn(Option<String>) -> F) -> Result<Vec<T>, CloudError>
where
    F: Future<Output = Result<(Vec<T>, Option<String>), CloudError>>,
{
    let mut all = Vec::new();
    let mut seen = HashSet::new();
    let mut token = None;
    while seen.len() < MAX_PAGES {
        let (items, next) = page(token).await?;
        all.extend(items);
        token = next_token(next, |next| !seen.insert(next.to_owned()))?;
        if token.is_none() {
            return Ok(all);
        }
    }
    Err(CloudError::bad_reply(format!(
        "the cloud gave over {MAX_PAGES} pages"
    )))
}

/// The token of the page to come, if there is one.
pub fn next_token(
    given: Option<String>,
    is_repeat: impl FnOnce(&str) -> bool,
) -> Result<Option<String>, CloudError> {
    match given.filter(|token| !token.is_empty()) {
        Some(token) if is_repeat(&token) => {
            Err(CloudError::bad_reply("the cloud repeated a page token"))
        }
        next => Ok(next),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn read(pages: &[(&str, &[u8], &str)]) -> Result<Vec<u8>, CloudError> {
        all_pages(|token| async move {
            let token = token.unwrap_or_default();
            let (_, items, next) = pages.iter().find(|page| page.0 == token).unwrap();
            Ok((items.to_vec(), Some(next.to_string())))
        })
        .await
    }

    #[tokio::test]
    async fn an_empty_page_does_not_end_the_answer() {
        let pages = read(&[("", &[1], "a"), ("a", &[], "b"), ("b", &[2], "")]).await;
        assert_eq!(pages, Ok(vec![1, 2]));
    }

    #[tokio::test]
    async fn a_token_that_comes_round_again_is_an_error() {
        let pages = read(&[("", &[1], "a"), ("a", &[], "b"), ("b", &[2], "a")]).await;
        assert!(pages.unwrap_err().message.contains("repeated"));
    }
}
