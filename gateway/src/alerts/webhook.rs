//! Sends alerts as JSON in an HTTP POST. The URL is often a secret, so no error or log message includes it.

use anyhow::{Context, ensure};
use reqwest::redirect::Policy;
use reqwest::{Client, Url};

use super::{Alert, SEND_TIMEOUT};

pub struct WebhookSender {
    client: Client,
    url: Url,
}

impl WebhookSender {
    pub fn new(url: &str) -> anyhow::Result<WebhookSender> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("--notify-webhook must be a URL that begins with http:// or https://")?;
        crate::protocol::tls::install_provider();
        Ok(WebhookSender { client: Client::builder().redirect(Policy::none()).timeout(SEND_TIMEOUT).build()?, url })
    }

    pub(super) async fn send(&self, alert: &Alert) -> anyhow::Result<()> {
        let response = self.client.post(self.url.clone()).json(alert).send().await;
        let status = response.map_err(reqwest::Error::without_url).context("the webhook did not answer")?.status();
        ensure!(status.is_success(), "the webhook answered {status}");
        Ok(())
    }
}
