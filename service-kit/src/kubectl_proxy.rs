//! The proxy through which kubectl would reach an API server, for kube's `Config::proxy_url`.
//!
//! kube's own choice sends loopback through the proxy, lets `NO_PROXY` cancel a kubeconfig's
//! `proxy-url`, and finds neither subdomains nor IPv6 addresses in `NO_PROXY`.

use std::{env, os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result};
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

const LOOPBACK: &str = "localhost,127.0.0.0/8,::1";

/// `proxy_url` is the kubeconfig's, and outranks the environment.
pub fn choose(server: &Uri, proxy_url: Option<&str>) -> Result<Option<Uri>> {
    choose_by(server, proxy_url, |name| env::var(name).ok())
}

/// kube refuses any kubeconfig while `NO_PROXY` has an entry that names no host, as after a
/// trailing comma. No safe call changes the environment, so the program starts again without it.
/// Call this first. If it cannot start again, kube's own error names the variable.
pub fn restart_with_tidy_no_proxy() {
    let untidy = Vec::from_iter(
        ["NO_PROXY", "no_proxy"]
            .into_iter()
            .filter_map(|name| Some((name, tidied(&env::var(name).ok()?)?))),
    );
    if let (false, Ok(program)) = (untidy.is_empty(), env::current_exe()) {
        let _ = Command::new(program)
            .args(env::args_os().skip(1))
            .envs(untidy)
            .exec();
    }
}

/// `None` if it is tidy already.
fn tidied(no_proxy: &str) -> Option<String> {
    let entries = Vec::from_iter(no_proxy.split(',').filter(|entry| !entry.trim().is_empty()));
    let tidy = match entries.iter().any(|entry| entry.trim() == "*") {
        true => "*".to_owned(),
        false => entries.join(","),
    };
    (tidy != no_proxy).then_some(tidy)
}

/// For messages: its URL may hold a password.
pub fn address(proxy: &Uri) -> &str {
    let authority = proxy.authority().map_or("", |it| it.as_str());
    authority.rsplit('@').next().unwrap_or_default()
}

fn choose_by(
    server: &Uri,
    proxy_url: Option<&str>,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>> {
    if let Some(url) = proxy_url.filter(|url| !url.is_empty()) {
        return parse("the kubeconfig's proxy-url", url).map(Some);
    }
    let variable = |name: &str| {
        let mut values = [name, &name.to_lowercase()].map(&environment).into_iter();
        values.find_map(|value| value.filter(|it| !it.is_empty()))
    };
    let (name, default_port) = match server.scheme_str() {
        Some("http") => ("HTTP_PROXY", 80),
        _ => ("HTTPS_PROXY", 443),
    };
    let port = format!(":{}", server.port_u16().unwrap_or(default_port));
    let no_proxy = variable("NO_PROXY").unwrap_or_default();
    // Go's spellings, in the matcher's.
    let direct = no_proxy.split(',').map(|entry| match entry.trim() {
        "*" => "*,0.0.0.0/0,::/0",
        entry => (entry.strip_suffix(&port).unwrap_or(entry)).trim_matches(['*', '[', ']']),
    });
    let direct = Vec::from_iter(direct.chain([LOOPBACK])).join(",");
    // The matcher is asked only whether, since it would drop the password from the URL.
    let matcher = Matcher::builder().all("proxy").no(direct).build();
    let url = matcher.intercept(server).and_then(|_| variable(name));
    url.map(|url| parse(name, &url)).transpose()
}

fn parse(source: &str, url: &str) -> Result<Uri> {
    let scheme = if url.contains("://") { "" } else { "http://" };
    let proxy = format!("{scheme}{url}").parse().ok();
    let usable = |it: &Uri| {
        matches!(
            it.scheme_str(),
            Some("http" | "https" | "socks5" | "socks5h")
        )
    };
    (proxy.filter(usable)).with_context(|| format!("{source} is not an http, https or socks5 URL"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROXY: &str = "http://user:SECRET@proxy.example:3128/";

    fn chosen(server: &str, named: Option<&str>, env: &[(&str, &str)]) -> Result<Option<String>> {
        let variable = |name: &str| Some(env.iter().find(|it| it.0 == name)?.1.to_owned());
        Ok(choose_by(&server.parse()?, named, variable)?.map(|it| it.to_string()))
    }

    #[test]
    fn one_restart_tidies_no_proxy() {
        for (given, tidy) in [("a,,b, ", "a,b"), (",", ""), (" ", ""), ("a, *", "*")] {
            assert_eq!(tidied(given).as_deref(), Some(tidy));
            assert_eq!(tidied(tidy), None);
        }
    }

    #[test]
    fn no_proxy_and_loopback_go_direct_unless_the_kubeconfig_names_a_proxy() -> Result<()> {
        for (server, no_proxy, direct) in [
            ("api.corp.example", "", false),
            ("api.corp.example", "other.example, CORP.example", true),
            ("api.corp.example", "*.corp.example", true),
            ("api.corp.example", "rp.example", false),
            ("api.corp.example", "api.corp.example:443", true),
            ("api.corp.example:6443", "api.corp.example:443", false),
            ("10.0.0.1:6443", "10.0.0.0/8", true),
            ("10.0.0.1:6443", "10.0.0.1:6443", true),
            ("10.0.0.1:6443", "10.0.0.2", false),
            ("10.0.0.1:6443", "*", true),
            ("[fd00::1]:6443", "fd00::/8", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("127.0.0.1:6443", "", true),
            ("localhost:7445", "", true),
            ("[::1]:6443", "", true),
        ] {
            let server = format!("https://{server}");
            let env = [("HTTPS_PROXY", PROXY), ("no_proxy", no_proxy)];
            let expected = (!direct).then(|| PROXY.to_owned());
            assert_eq!(
                chosen(&server, None, &env)?,
                expected,
                "{server} {no_proxy}"
            );
            let named = "socks5://bastion:1080/";
            assert_eq!(chosen(&server, Some(named), &env)?.unwrap(), named);
        }
        Ok(())
    }

    #[test]
    fn the_variable_follows_the_servers_scheme_and_needs_none_itself() -> Result<()> {
        let env = [("HTTPS_PROXY", ""), ("https_proxy", "proxy:3128")];
        assert_eq!(
            chosen("https://api", None, &env)?.unwrap(),
            "http://proxy:3128/"
        );
        assert_eq!(chosen("http://api", None, &env)?, None);
        assert_eq!(chosen("https://api", None, &[("HTTP_PROXY", PROXY)])?, None);
        Ok(())
    }

    #[test]
    fn a_password_is_never_shown() {
        let env = [("HTTPS_PROXY", "ftp://user:SECRET@proxy")];
        let error = format!("{:#}", chosen("https://api", None, &env).unwrap_err());
        assert_eq!(error, "HTTPS_PROXY is not an http, https or socks5 URL");
        assert_eq!(address(&Uri::from_static(PROXY)), "proxy.example:3128");
    }
}
