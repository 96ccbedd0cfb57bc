//! Decides which parts of a variable's value are credentials, by the variable's name and by the value's format.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex_lite::Regex;

fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

// The name patterns match the output of `normalize_name`.
static PASSWORD_NAME: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(password|passwd|passphrase|passcode|secret)s?\d*(_|$)|(^|_)(pass|pw|pin)\d*(_|$)|.pwd\d*(_|$)|^pgpass$",
    )
});
static TOKEN_NAME: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"(token|credentials?|(api|access|auth|private|secret|master|license)keys?)\d*(_|$)",
        r"|(^|_)(keys?|creds?|auth|authorization|bearer|cookie|jwt|pat|pepper|salt|signature|sig)\d*(_|$)",
        r"|(api|access|auth)_tokens$",
    ))
});
/// Names of settings that describe a credential, or that use `key` and `token` in another sense.
static SETTING_NAME: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"(^|_)(algorithm|audience|backend|budget|count|dir|directory|domain|enabled|endpoint|env|expiry|field|file|format",
        r"|host|issuer|length|limit|method|mode|model|name|path|policy|port|prefix|provider|region|required|scheme|scopes?",
        r"|seconds|size|strategy|timeout|ttl|type|uri|url|user|username|version)$",
        r"|(^|_)(cache|foreign|group|input|memory|output|partition|primary|public|routing|sort|state)_key$",
        r"|(^|_)(bos|eos|pad|stop)_token$",
    ))
});
static PROVIDER_KEY: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"\b((sk|rk|xai|pplx|tvly|glpat|xox[a-z]|xapp|nvapi)-|(sk|rk|gh[pousr]|github_pat|hf|gsk|r8|npm|lsv2|whsec|pcsk)_",
        r"|AKIA|ASIA|AIza|ya29\.|SG\.|eyJ)[\w.-]{10,}",
    ))
});
static AUTHORIZATION: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"\b(?:Bearer|Basic) +([\w.~+/=-]{8,})"));
/// What follows the scheme of a URL that has a password. The group starts with the password.
static URL_USER_INFO: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"^[^\s:/]*:(\S+@)"));
/// In an HTTP URL, a user name without a password is a token, as in a Sentry DSN.
static URL_TOKEN_USER: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"\bhttps?://([^\s:/@]+):?@"));
/// The host, the path and the query of an HTTP URL.
static HTTP_URL: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r#"\bhttps?://([^\s/?#"']+)([^\s?#"']*)([^\s#"']*)"#));
static ALPHANUMERIC_RUN: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"[A-Za-z0-9]{20,}"));
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r#"([\w.-]+)["']?[ \t]*[:=][ \t]*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s,;&?{}\[\]"']+))"#)
});
static WORD_START: LazyLock<Regex> = LazyLock::new(|| compile_regex("([a-z0-9])([A-Z])"));

/// Converts `name` to snake case.
fn normalize_name(name: &str) -> String {
    WORD_START.replace_all(name, "${1}_$2").to_lowercase().replace(['-', '.'], "_")
}

/// Whether `name` says that the whole of `value` is a credential.
pub(super) fn is_named_credential(name: &str, value: &str) -> bool {
    let name = normalize_name(name);
    let is_flag = ["", "0", "1", "true", "false", "yes", "no", "on", "off", "none", "null"]
        .iter()
        .any(|flag| value.eq_ignore_ascii_case(flag));
    if is_flag || SETTING_NAME.is_match(&name) {
        return false;
    }
    let is_quantity = value.len() < 8 && value.parse::<f64>().is_ok();
    PASSWORD_NAME.is_match(&name) || (TOKEN_NAME.is_match(&name) && !is_quantity)
}

/// Whether a value that `${name}` keeps out of the scenario file may be a credential, although `name` does not say so.
pub(super) fn is_possible_credential(name: &str, value: &str) -> bool {
    let is_location = value.starts_with(['/', '.']) || value.contains("://");
    value.len() >= 12
        && has_letter_and_digit(value)
        && !is_location
        && !SETTING_NAME.is_match(&normalize_name(name))
}

fn has_letter_and_digit(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit()) && text.contains(char::is_alphabetic)
}

/// Whether `text` mixes digits and letters, or both cases more evenly than a camel-case name does.
fn looks_generated(text: &str) -> bool {
    let uppercase_percentage = text.bytes().filter(u8::is_ascii_uppercase).count() * 100 / text.len().max(1);
    has_letter_and_digit(text) || (30..=80).contains(&uppercase_percentage)
}

/// Whether `secret` is a word or a number that may also occur in ordinary text, as `postgres` does.
pub(super) fn is_plain_word(secret: &str) -> bool {
    let is_word = secret.chars().all(|c| c.is_alphabetic() || "-_".contains(c));
    secret.len() < 20 && (is_word || secret.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The tokens in the webhook URLs of `value`: the last path segment, other long segments, and long query values.
fn find_webhook_tokens<'a>(name: &str, value: &'a str) -> Vec<&'a str> {
    let mut tokens = Vec::new();
    for url in HTTP_URL.captures_iter(value) {
        let (_, [host, path, query]) = url.extract();
        let is_webhook = [name, host, path].iter().any(|part| part.to_lowercase().contains("hook"));
        if !is_webhook {
            continue;
        }
        let mut segments = path.trim_end_matches('/').rsplit('/');
        // A route such as `/notifications` is a lower-case word, and a token that is one is longer.
        let is_route =
            |segment: &str| segment.len() < 16 && segment.bytes().all(|byte| byte.is_ascii_lowercase());
        tokens.extend(segments.next().filter(|segment| segment.len() >= 8 && !is_route(segment)));
        tokens.extend(segments.filter(|segment| segment.len() >= 20));
        tokens.extend(find_assignments(query).map(|(_, token)| token).filter(|token| token.len() >= 16));
    }
    tokens
}

/// The credentials in the variable `name`: the whole of `value`, or parts of it such as the password of a URL.
pub(super) fn find_credentials(name: &str, value: &str) -> Vec<String> {
    let mut credentials = Vec::new();
    if is_named_credential(name, value) || value.contains("PRIVATE KEY") {
        credentials.push(value.to_owned());
        credentials.extend(value.lines().map(|line| line.trim().to_owned()));
        // A list of keys.
        credentials.extend(value.split(',').filter(|key| key.len() >= 8).map(|key| key.trim().to_owned()));
    }
    for password in find_url_passwords(value) {
        credentials.push(password.into());
        credentials.push(percent_decode_str(password).decode_utf8_lossy().into());
        if password.len() < super::redactor::MIN_SECRET_LENGTH {
            credentials.push(format!(":{password}@"));
        }
    }
    credentials.extend(URL_TOKEN_USER.captures_iter(value).map(|user_info| user_info[1].to_owned()));
    credentials.extend(find_webhook_tokens(name, value).into_iter().map(String::from));
    credentials.extend(PROVIDER_KEY.find_iter(value).map(|key| key.as_str().to_owned()));
    credentials.extend(AUTHORIZATION.captures_iter(value).map(|header| header[1].to_owned()));
    if !value.starts_with(['/', '.']) {
        let runs = ALPHANUMERIC_RUN.find_iter(value).map(|run| run.as_str());
        credentials.extend(runs.filter(|run| looks_generated(run)).map(String::from));
    }
    // A quoted value may itself be a connection string.
    let nested_assignments =
        find_assignments(value).flat_map(|(_, field_value)| find_assignments(field_value));
    for (field, field_value) in find_assignments(value).chain(nested_assignments) {
        if is_named_credential(field, field_value) || field.eq_ignore_ascii_case("pwd") {
            credentials.push(field_value.into());
            credentials.push(percent_decode_str(field_value).decode_utf8_lossy().into());
            credentials.extend(serde_json::from_str::<String>(&format!("\"{field_value}\"")));
        }
    }
    credentials
}

/// The possible passwords of each URL in `value`. A password that is not percent-encoded may contain `@` and `/`, and so
/// may the rest of the URL.
fn find_url_passwords(value: &str) -> impl Iterator<Item = &str> {
    let matches = value.split("://").skip(1).filter_map(|url| URL_USER_INFO.captures(url)?.get(1));
    matches.flat_map(|text| {
        let text = text.as_str();
        let authority = text.split(['/', '?']).next().unwrap_or(text);
        [authority.rfind('@'), text.rfind('@')].into_iter().flatten().map(move |end| &text[..end])
    })
}

/// The `name=value` and `name: value` pairs of a connection string, a query string, JSON or YAML, even if malformed.
pub(crate) fn find_assignments(text: &str) -> impl Iterator<Item = (&str, &str)> {
    ASSIGNMENT.captures_iter(text).filter_map(|pair| {
        let value = pair.iter().skip(2).flatten().next()?;
        Some((pair.get(1)?.as_str(), value.as_str()))
    })
}

#[cfg(test)]
mod tests {
    use super::find_credentials;

    #[test]
    fn credentials_are_found_by_name_and_by_format() {
        for (name, value, expected) in [
            ("PGPASSWORD", "hunter2", "hunter2"),
            ("DB_PASS", "123456", "123456"),
            ("clientSecret", "two words", "two words"),
            ("STRIPE_KEY_LIVE", "abcdefgh", "abcdefgh"),
            ("API_KEYS", "first-one,second-one", "second-one"),
            ("DATABASE_URL", "postgres://app:p%40ss@db/app", "p@ss"),
            ("CACHE", "redis://:p@ss/word@cache:6379", "p@ss/word"),
            ("BROKERS", "amqp://a:hunter2@one,amqp://b:swordfish@two", "hunter2"),
            ("BROKERS", "amqp://a:hunter2@one,amqp://b:swordfish@two", "swordfish"),
            ("DATABASE_URL", "postgres://app:hunter2@db/app?user=a@b.test", "hunter2"),
            ("CONFIG", r#"{"dsn": "Server=db;Password=hunter2"}"#, "hunter2"),
            ("CONFIG", r#"{"password": "ab\"cd12"}"#, "ab\"cd12"),
            ("SEARCH_URL", "https://search.test/v1?api_key=abcd1234&page=2", "abcd1234"),
            ("ODBC", "Server=db;Uid=app;Pwd=abcd1234;", "abcd1234"),
            ("CONFIG", r#"{"user": "app", "password": "a b c d"}"#, "a b c d"),
            ("UPSTREAM", "sk-ant-api03-abcdefgh", "sk-ant-api03-abcdefgh"),
            ("HEADER", "Bearer abcd.efgh", "abcd.efgh"),
            ("HOOK_URL", "https://hooks.test/T01/a1b2c3d4e5f6g7h8i9j0k1", "a1b2c3d4e5f6g7h8i9j0k1"),
            ("SLACK_WEBHOOK_URL", "https://chat.test/services/T0/B0/abcdEFGHijkl", "abcdEFGHijkl"),
            (
                "ALERTS",
                "https://chat.test/api/webhooks/12/abcdefghijklmnopqrst/slack",
                "abcdefghijklmnopqrst",
            ),
            ("WEBHOOK", "https://chat.test/send?id=abcdefghijklmnop", "abcdefghijklmnop"),
            ("SENTRY_DSN", "https://abcdefghijkl@o1.ingest.test/1", "abcdefghijkl"),
            ("RPC_URL", "https://rpc.test/v2/abcdEFGHijklMNOPqrstUVWX", "abcdEFGHijklMNOPqrstUVWX"),
        ] {
            let credentials = find_credentials(name, value);
            assert!(credentials.iter().any(|credential| credential == expected), "{name}: {credentials:?}");
        }
    }

    #[test]
    fn settings_are_not_credentials() {
        for (name, value) in [
            ("MODE", "broken"),
            ("DEBUG", "1"),
            ("MAX_TOKENS", "500"),
            ("TOKEN_BUDGET_PER_TASK", "50000"),
            ("TOKENIZER", "cl100k_base"),
            ("USE_AUTH", "true"),
            ("AUTH_MODE", "oauth"),
            ("AUTHOR", "somebody"),
            ("BYPASS", "approval"),
            ("SORT_KEY", "created_at"),
            ("PASSWORD_FILE", "/run/secrets/db"),
            ("PWD", "/srv/app"),
            ("CLIENT_CLASS", "AzureOpenAIChatCompletionClient"),
            ("WEBHOOK_URL", "http://localhost:8000/webhooks/notifications"),
            ("MODEL", "claude-sonnet-4-5-20250929"),
            ("DATABASE_URL", "postgres://app@localhost:5432/app"),
        ] {
            assert_eq!(find_credentials(name, value), [""; 0], "{name}");
        }
    }
}
