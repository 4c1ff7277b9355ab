//! Builds the S3 client's settings from `--storage` and the `AWS_*` variables.
//!
//! By default, a client without keys requests credentials from the cloud's instance metadata service. Here that is
//! allowed only if the operator has enabled it. No error message includes a value, because it may be a secret.

use std::time::Duration;

use anyhow::{Context, ensure};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::path::Path;
use object_store::{ClientConfigKey, ClientOptions, RetryConfig};
use reqwest::Url;

use crate::config::args::CredentialSource;

const URL_FORMAT_ERROR: &str = "--storage must be of the form s3://bucket/prefix";

/// The client's settings, and the prefix.
pub fn parse_settings(
    url: &str,
    source: CredentialSource,
    variables: impl Iterator<Item = (String, String)>,
) -> anyhow::Result<(AmazonS3Builder, Path)> {
    let (bucket, prefix) = parse_storage_url(url)?;
    // Callers set their own deadlines, and have better things to do than to wait through many retries.
    let retry = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(3), ..RetryConfig::default() };
    let mut builder =
        AmazonS3Builder::new().with_client_options(ClientOptions::new().with_timeout_disabled()).with_retry(retry);
    for (name, value) in variables.filter(|(name, value)| name.starts_with("AWS_") && !value.trim().is_empty()) {
        let Ok(key) = name.to_ascii_lowercase().parse() else { continue };
        let is_header = matches!(key, Key::AccessKeyId | Key::Token | Key::Region | Key::DefaultRegion);
        ensure!(!is_header || value.trim().bytes().all(|byte| byte.is_ascii_graphic()), "{name} has a stray character");
        builder = builder.with_config(key, value.trim());
    }
    let has = |keys: [Key; 2]| keys.iter().all(|key| builder.get_config_value(key).is_some());
    ensure!(
        source == CredentialSource::Instance
            || has([Key::AccessKeyId, Key::SecretAccessKey])
            || has([Key::WebIdentityTokenFile, Key::RoleArn]),
        "--storage needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or else --storage-credentials instance"
    );
    if let Some(endpoint) = [Key::S3Endpoint, Key::Endpoint].iter().find_map(|key| builder.get_config_value(key)) {
        let endpoint = Url::parse(&endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let endpoint = endpoint.context("AWS_ENDPOINT_URL must be a URL that begins with http:// or https://")?;
        let allow_http = (endpoint.scheme() == "http").to_string();
        builder = builder
            // A parsed URL ends with a slash, which a virtual-hosted request would repeat before the key.
            .with_config(Key::S3Endpoint, endpoint.as_str().trim_end_matches('/'))
            .with_config(Key::Client(ClientConfigKey::AllowHttp), allow_http);
    }
    Ok((builder.with_bucket_name(bucket), prefix))
}

fn parse_storage_url(url: &str) -> anyhow::Result<(&str, Path)> {
    let (_, rest) = url
        .trim()
        .split_once("://")
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("s3"))
        .context(URL_FORMAT_ERROR)?;
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let is_name = bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    ensure!(
        is_name && !bucket.is_empty() && !prefix.contains('?'),
        "{URL_FORMAT_ERROR}; keys and the endpoint go in AWS_* variables"
    );
    Ok((bucket, Path::parse(prefix).ok().context(URL_FORMAT_ERROR)?))
}

/// These make no client, so nothing can be contacted.
#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: &str = "AWS_ACCESS_KEY_ID=id,AWS_SECRET_ACCESS_KEY=hush";

    fn parse_test_settings(url: &str, variables: &str) -> Result<(AmazonS3Builder, Path), String> {
        let variables = variables.split(',').filter_map(|variable| variable.split_once('='));
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
        parse_settings(url, CredentialSource::Environment, variables).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn without_keys_the_metadata_service_must_be_asked_for_by_name() {
        for variables in [
            "",
            "AWS_ACCESS_KEY_ID=id",
            "AWS_ACCESS_KEY_ID=,AWS_SECRET_ACCESS_KEY= ",
            "AWS_ROLE_ARN=role",
            "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=/role",
        ] {
            assert!(
                parse_test_settings("s3://b", variables).unwrap_err().contains("--storage-credentials"),
                "{variables}"
            );
        }
        assert!(parse_test_settings("s3://b", "AWS_ROLE_ARN=role,AWS_WEB_IDENTITY_TOKEN_FILE=token").is_ok());
        assert!(parse_settings("s3://b", CredentialSource::Instance, std::iter::empty()).is_ok());
    }

    #[test]
    fn input_is_read_as_people_type_it_and_never_quoted() {
        for (url, prefix) in [("s3://b", ""), ("s3://b/", ""), (" S3://b/x/y/\n", "x/y")] {
            let (builder, path) = parse_test_settings(url, &format!("{KEYS}\n")).unwrap();
            let values = [Key::Bucket, Key::SecretAccessKey].map(|key| builder.get_config_value(&key).unwrap());
            assert_eq!((values, path.as_ref()), (["b", "hush"].map(String::from), prefix));
        }
        for (url, more) in [
            ("hush/x", ""),
            ("gs://hush", ""),
            ("s3:///hush", ""),
            ("s3://id:hush@b/x", ""),
            ("s3://b/x?key=hush", ""),
            ("s3://b/../hush", ""),
            ("s3://b", "AWS_ENDPOINT_URL=hush:9000"),
            ("s3://b", "AWS_SESSION_TOKEN=hush\nhush"),
        ] {
            assert!(!parse_test_settings(url, &format!("{KEYS},{more}")).unwrap_err().contains("hush"), "{url} {more}");
        }
    }
}
