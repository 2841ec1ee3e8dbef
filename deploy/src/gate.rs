//! Who may see more over HTTP than the metrics and the health checks.

use std::net::IpAddr;

use axum::{
    http::{HeaderMap, StatusCode, header, uri::Authority},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use cil_proto::access::Token;

/// `None` lets the request in.
pub fn refusal(token: Option<&Token>, headers: &HeaderMap) -> Option<Response> {
    match token {
        Some(token) if !offers(token, headers) => {
            let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="cil: the token is the password""#)];
            let advice = "this needs the token: as the password, with any user name, or as `Authorization: Bearer`\n";
            Some((StatusCode::UNAUTHORIZED, challenge, advice).into_response())
        }
        None if !is_addressed_directly(headers) => {
            let advice = "without a token, use localhost or an IP address; to use another name, set CIL_TOKEN\n";
            Some((StatusCode::FORBIDDEN, advice).into_response())
        }
        _ => None,
    }
}

/// As for gRPC, or as the password that a browser asks for.
fn offers(token: &Token, headers: &HeaderMap) -> bool {
    let offered = headers.get(header::AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
    let login = offered.strip_prefix(b"Basic ").and_then(|login| BASE64_STANDARD.decode(login).ok());
    match login.as_ref().and_then(|login| login.splitn(2, |&byte| byte == b':').nth(1)) {
        Some(password) => token.matches(&[b"Bearer ", password.trim_ascii()].concat()),
        None => token.matches(offered),
    }
}

/// A web site can point its own name at loopback, and then read what is served there through a visitor's browser.
fn is_addressed_directly(headers: &HeaderMap) -> bool {
    headers.get(header::HOST).is_none_or(|host| {
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
            let host = authority.host();
            host.eq_ignore_ascii_case("localhost") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(token: Option<&str>, name: header::HeaderName, value: &str) -> u16 {
        let headers = HeaderMap::from_iter([(name, value.parse().unwrap())]);
        refusal(token.map(|text| Token::new(text).unwrap()).as_ref(), &headers).map_or(200, |no| no.status().as_u16())
    }

    #[test]
    fn the_token_is_a_bearer_or_a_password() {
        let basic = |login: &str| format!("Basic {}", BASE64_STANDARD.encode(login));
        for (offered, wanted) in [
            ("Bearer a:b".into(), 200),
            (basic("anyone:a:b"), 200),
            (basic(":a:b"), 200),
            (basic("a:b"), 401),
            (basic("x:"), 401),
            ("Basic !".into(), 401),
            ("a:b".into(), 401),
        ] {
            assert_eq!(status(Some("a:b"), header::AUTHORIZATION, &offered), wanted, "{offered}");
        }
        assert_eq!(status(Some("a:b"), header::HOST, "localhost"), 401);
    }

    #[test]
    fn without_a_token_only_direct_addresses_are_served() {
        for (host, wanted) in [("localhost:80", 200), ("127.0.0.1:9", 200), ("[::1]:9", 200), ("site.example:9", 403)] {
            assert_eq!(status(None, header::HOST, host), wanted, "{host}");
        }
    }
}
