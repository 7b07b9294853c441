//! The variables that send a command's calls through the proxy.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::Endpoint;

/// The variables of `inherited` to replace or add, so that whatever would call `endpoint` calls `proxy`.
pub(super) fn variables(
    endpoint: &Endpoint,
    engine: Option<&str>,
    proxy: SocketAddr,
    inherited: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let url = |path: &str| format!("http://{proxy}{path}");
    let mut variables = BTreeMap::new();
    for (name, value) in inherited {
        if let Some(rest) = endpoint.path_in(value) {
            variables.insert(name.clone(), url(rest));
        }
    }
    let mut set = |name: &str, value: String| variables.insert(name.to_owned(), value);
    set("OPENAI_BASE_URL", url(endpoint.api_path()));
    set("OPENAI_API_BASE", url(endpoint.api_path()));
    set("LEDGER_ENDPOINT", url(endpoint.root_path()));

    // Other clients are led here only if they would call this server anyway, so that no key goes to another.
    let given = |name: &str| inherited.get(name).filter(|value| !value.is_empty());
    if given("ANTHROPIC_BASE_URL").is_none()
        && endpoint.path_in("https://api.anthropic.com").is_some()
    {
        set("ANTHROPIC_BASE_URL", url(""));
    }
    let calls_this_ollama = match given("OLLAMA_HOST") {
        Some(host) => endpoint.path_in(&format!("http://{host}")).is_some(),
        None => engine == Some("ollama"),
    };
    if calls_this_ollama {
        set("OLLAMA_HOST", url(endpoint.root_path()));
    }

    // A site's proxy cannot reach our loopback.
    let exempt = given("no_proxy").or(given("NO_PROXY"));
    let has_site_proxy = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]
        .into_iter()
        .any(|name| given(name).is_some());
    if has_site_proxy && exempt.is_none_or(|hosts| hosts != "*") {
        let hosts = exempt.map_or("127.0.0.1".to_owned(), |hosts| format!("{hosts},127.0.0.1"));
        set("no_proxy", hosts.clone());
        set("NO_PROXY", hosts);
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redirected(endpoint: &str, inherited: &[(&str, &str)]) -> BTreeMap<String, String> {
        let inherited = inherited
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect();
        variables(
            &endpoint.parse().unwrap(),
            None,
            "127.0.0.1:9".parse().unwrap(),
            &inherited,
        )
    }

    #[test]
    fn only_variables_that_name_the_endpoint_are_redirected() {
        let inherited = [
            ("AZURE_OPENAI_ENDPOINT", "http://localhost:8000/"),
            ("OLLAMA_HOST", "127.0.0.1:8000"),
            ("MY_URL", "http://localhost:8000/v1/completions"),
            ("JUDGE_URL", "http://localhost:80001/v1"),
            ("ANTHROPIC_BASE_URL", "https://judge.invalid"),
        ];
        let set = redirected("http://localhost:8000/v1", &inherited);
        assert_eq!(set["AZURE_OPENAI_ENDPOINT"], "http://127.0.0.1:9/");
        assert_eq!(set["OLLAMA_HOST"], "http://127.0.0.1:9");
        assert_eq!(set["MY_URL"], "http://127.0.0.1:9/v1/completions");
        assert!(!set.contains_key("JUDGE_URL") && !set.contains_key("ANTHROPIC_BASE_URL"));
    }

    #[test]
    fn a_client_is_redirected_from_its_default_server_alone() {
        assert!(redirected("https://api.anthropic.com/v1", &[]).contains_key("ANTHROPIC_BASE_URL"));
        assert!(!redirected("http://localhost:8000/v1", &[]).contains_key("ANTHROPIC_BASE_URL"));
    }
}
