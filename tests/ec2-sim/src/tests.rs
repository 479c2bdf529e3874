//! The simulator, seen over HTTP.

mod classic;
mod groups;
mod iam;
mod managed;
mod network;
mod reads;
mod shipped_policies;
mod trouble;
mod writes;

use crate::Ec2;

struct Answer {
    status: u16,
    xml: String,
}

impl Answer {
    /// The text of each element called `name`, sorted.
    fn all(&self, name: &str) -> Vec<&str> {
        let opening = format!("<{name}>");
        let starts = self
            .xml
            .match_indices(&opening)
            .map(|(at, _)| at + opening.len());
        let mut texts: Vec<_> = starts
            .filter_map(|at| self.xml[at..].split('<').next())
            .collect();
        texts.sort_unstable();
        texts
    }

    /// The error code, or `ok`.
    fn code(&self) -> &str {
        self.all("Code").first().copied().unwrap_or("ok")
    }
}

fn client() -> reqwest::Client {
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap()
}

/// `action` is as in the log, and `params` is form-encoded already.
async fn call(ec2: &Ec2, action: &str, params: &str) -> Answer {
    let (version, action) = match action.split_once(':') {
        Some(("elb", action)) => ("2012-06-01", action),
        Some((_, action)) => ("2015-12-01", action),
        None => ("2016-11-15", action),
    };
    let response = client()
        .post(ec2.url())
        .header(
            "authorization",
            "AWS4-HMAC-SHA256 Credential=KEY/20260101/us-east-1/ec2/aws4_request",
        )
        .body(format!("Action={action}&Version={version}&{params}"))
        .send()
        .await
        .unwrap();
    Answer {
        status: response.status().as_u16(),
        xml: response.text().await.unwrap(),
    }
}

/// The call must succeed.
async fn ok(ec2: &Ec2, action: &str, params: &str) -> Answer {
    let answer = call(ec2, action, params).await;
    assert_eq!(answer.status, 200, "{action}: {}", answer.xml);
    answer
}

async fn refused(ec2: &Ec2, action: &str, params: &str, code: &str) {
    let answer = call(ec2, action, params).await;
    assert_eq!(answer.code(), code, "{action} {params}: {}", answer.xml);
}

async fn describe(ec2: &Ec2, params: &str) -> Answer {
    call(ec2, "DescribeInstances", params).await
}

fn list(name: &str, values: &[&str]) -> String {
    values
        .iter()
        .zip(1..)
        .map(|(value, n)| format!("&{name}.{n}={value}"))
        .collect()
}

fn filter(number: usize, name: &str, values: &[&str]) -> String {
    format!(
        "&Filter.{number}.Name={name}{}",
        list(&format!("Filter.{number}.Value"), values)
    )
}
