//! Alerts operators to problems with a cube through the log, a webhook and e-mail.
//!
//! Sending never blocks the caller. Each channel sends alerts in event order, and an unavailable channel does not delay
//! the others.

mod mail;
mod webhook;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use serde::Serialize;
use tokio::sync::Mutex;

use self::mail::MailSender;
use self::webhook::WebhookSender;
use crate::config::args::AlertArgs;
use crate::util::retry::retry;
use crate::util::semaphore::ResizableSemaphore;
use crate::util::task;

/// How long one try may take.
const SEND_TIMEOUT: Duration = Duration::from_secs(10);
/// The waits between tries.
const RETRY_DELAYS: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(5), Duration::from_secs(30)];
/// With this many deliveries waiting, further notices go only to the log.
const MAX_PENDING_DELIVERIES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AlertEvent {
    /// The cube still answers.
    JobFailed,
    /// A job failed, and the cube cannot answer without it.
    CubeBroken,
    /// A job that had failed has succeeded.
    Recovered,
    /// Verification found a difference.
    Mismatch,
}

/// The body of a webhook's request.
#[derive(Serialize)]
struct Alert {
    event: &'static str,
    database: String,
    cube: String,
    job: Option<i64>,
    at: String,
    detail: String,
    /// All of it in a sentence, under the name that chat services look for.
    text: String,
}

enum AlertTransport {
    Webhook(WebhookSender),
    Mail(Box<MailSender>),
}

struct AlertChannel {
    transport: AlertTransport,
    send_lock: Mutex<()>,
}

pub struct AlertChannels(Vec<Arc<AlertChannel>>);

pub struct AlertSender {
    database: String,
    channels: ArcSwap<AlertChannels>,
    delivery_permits: Arc<ResizableSemaphore>,
}

impl AlertEvent {
    /// Its name, and what it says of a cube.
    fn name_and_description(self) -> (&'static str, &'static str) {
        match self {
            AlertEvent::JobFailed => ("job_failed", "has a failed job"),
            AlertEvent::CubeBroken => ("cube_broken", "is broken"),
            AlertEvent::Recovered => ("recovered", "has recovered"),
            AlertEvent::Mismatch => ("mismatch", "failed verification"),
        }
    }
}

impl AlertChannels {
    pub fn new(args: &AlertArgs) -> anyhow::Result<AlertChannels> {
        let webhook = args.notify_webhook.as_deref().map(WebhookSender::new).transpose()?.map(AlertTransport::Webhook);
        let mail = args
            .smtp
            .as_deref()
            .map(|url| MailSender::new(url, args).map(Box::new))
            .transpose()?
            .map(AlertTransport::Mail);
        let channel = |transport| Arc::new(AlertChannel { transport, send_lock: Mutex::default() });
        Ok(AlertChannels(webhook.into_iter().chain(mail).map(channel).collect()))
    }
}

impl AlertSender {
    pub fn new(database: &str, channels: AlertChannels) -> AlertSender {
        AlertSender {
            database: database.to_owned(),
            channels: ArcSwap::from_pointee(channels),
            delivery_permits: ResizableSemaphore::new(MAX_PENDING_DELIVERIES),
        }
    }

    pub fn set_channels(&self, channels: AlertChannels) {
        self.channels.store(Arc::new(channels));
    }

    pub fn is_sending(&self) -> bool {
        self.delivery_permits.acquired_count() > 0
    }

    pub fn send(&self, event: AlertEvent, cube: &str, job: Option<i64>, detail: String) {
        let (name, description) = event.name_and_description();
        match event {
            AlertEvent::Recovered => tracing::info!(event = name, cube, job, detail, "a cube {description}"),
            _ => tracing::warn!(event = name, cube, job, detail, "a cube {description}"),
        }
        let subject = format!("Cube {cube:?} of database {:?} {description}", self.database);
        let (database, cube, at) = (self.database.clone(), cube.to_owned(), jiff::Timestamp::now().to_string());
        let text = format!("{subject}: {detail}");
        let alert = Arc::new(Alert { event: name, database, cube, job, at, detail, text });
        for channel in &self.channels.load().0 {
            let Some(permit) = self.delivery_permits.try_acquire() else {
                return tracing::error!(event = name, "a notice is not sent, because too many are waiting");
            };
            let (channel, subject, alert) = (Arc::clone(channel), subject.clone(), Arc::clone(&alert));
            task::spawn(async move {
                channel.send_with_retries(&subject, &alert).await;
                drop(permit);
            });
        }
    }
}

impl AlertChannel {
    async fn send_with_retries(&self, subject: &str, alert: &Alert) {
        let _guard = self.send_lock.lock().await;
        let mut delays = RETRY_DELAYS.into_iter();
        let get_delay = |error: &anyhow::Error| {
            let error = format!("{error:#}");
            delays
                .next()
                .inspect(|_| tracing::warn!(event = alert.event, error, "could not send a notice, and will try again"))
        };
        if let Err(error) = retry(|| self.send_once(subject, alert), get_delay).await {
            tracing::error!(event = alert.event, error = format!("{error:#}"), "gave up sending a notice");
        }
    }

    async fn send_once(&self, subject: &str, alert: &Alert) -> anyhow::Result<()> {
        match &self.transport {
            AlertTransport::Webhook(webhook) => webhook.send(alert).await,
            AlertTransport::Mail(mail) => tokio::time::timeout(SEND_TIMEOUT, mail.send(subject, alert)).await?,
        }
    }
}
